pytest_plugins = ["pytester"]

# The studies take long and read outside data, so they run only when they are named. Stored files are only data.
collect_ignore = ["suites/studies", "tests/stored"]
