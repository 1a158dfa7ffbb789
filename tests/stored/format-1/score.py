from helper import same


def score(output, case):
    return same(output["twice"], case.expect["twice"])
