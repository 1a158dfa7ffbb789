prompt: {code: ../../fixtures/clinc.py:plain}
output: {per_case: ../../fixtures/clinc.py:intents}
abstain: {value: none}
