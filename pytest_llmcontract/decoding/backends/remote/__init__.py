"""The back ends that call a server or a hosted provider. Files with neither prefix serve both."""
