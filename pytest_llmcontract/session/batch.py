"""Produces and judges the outputs of some cases, in some arms."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field

from pytest_llmcontract.generation.cache import GenerationCache
from pytest_llmcontract.generation.gold import gold_generation
from pytest_llmcontract.grading.batch_results import BatchResults
from pytest_llmcontract.grading.grade import grade
from pytest_llmcontract.suite.arm import BASELINE, Arm
from pytest_llmcontract.support.files import digest
from pytest_llmcontract.support.progress import Progress
from pytest_llmcontract.support.usercode import guarded
from pytest_llmcontract.values import (
    Case,
    Decoder,
    Generation,
    Message,
    Model,
    Request,
    Result,
    UserError,
)

RESAMPLE_TEMPERATURE = 0.8
RETRY_MESSAGE = "That answer is not valid: {reason}\nAnswer again, with only the corrected output."

Measure = Callable[[Result], float | None]


@dataclass(frozen=True)
class _Attempt:
    case: Case
    arm: Arm
    sample: int
    messages: list[Message]
    number: int = 0
    tokens_before: int = 0

    def request(self, *, trace: bool) -> Request:
        arm, decoding = self.arm, self.arm.decoding
        resampling = arm.mode == "resample" and self.number > 0
        return Request(
            self.messages,
            self.case.input,
            self.case.id,
            arm.name.removesuffix(f"@{BASELINE}"),
            self.sample,
            self.number,
            arm.contract.form(self.case.input, self.case.place).constraint if arm.mode == "constrained" else None,
            arm.engine,
            decoding.max_tokens,
            decoding.temperature or (RESAMPLE_TEMPERATURE if resampling else 0),
            # Not from the arm, so that arms draw the same numbers and differ only where they must.
            seed=int(digest([decoding.seed, self.case.id, self.sample, self.number])[:8], 16) >> 1,
            trace=trace,
        )

    def after(self, result: Result) -> "_Attempt":
        messages = self.messages
        if self.arm.mode == "retry":
            complaint = RETRY_MESSAGE.format(reason=result.reason)
            messages = [
                *messages,
                {"role": "assistant", "content": result.text},
                {"role": "user", "content": complaint},
            ]
        return _Attempt(self.case, self.arm, self.sample, messages, self.number + 1, result.tokens or 0)


@dataclass(frozen=True)
class Runner:
    store: GenerationCache
    progress: Progress = field(default_factory=Progress)
    trace: bool = False
    measures: Mapping[str, Measure] = field(default_factory=dict)
    take_turn: Callable[[str], AbstractContextManager[object]] = nullcontext
    """Held while a device decodes."""

    def run(self, wanted: Sequence[tuple[Case, Arm]], decoders: Callable[[Model], Decoder], title: str) -> BatchResults:
        work = BatchResults()
        attempts = [
            _Attempt(case, arm, sample, messages)
            for case, arm in wanted
            for messages in [arm.messages(case)]
            for sample in range(arm.decoding.samples)
        ]
        while attempts:
            by_model: dict[Model | None, list[_Attempt]] = {}
            for attempt in attempts:
                by_model.setdefault(attempt.arm.model, []).append(attempt)
            attempts = []
            for model, group in by_model.items():
                for attempt, generation in zip(
                    group, self._generations(model, group, decoders, work, title), strict=True
                ):
                    result = self._judged(attempt, generation)
                    if result.valid or result.outcome == "error" or attempt.number + 1 == attempt.arm.attempts:
                        work.results.append(self._measured(result))
                    else:
                        attempts.append(attempt.after(result))
                    work.notes.update(filter(None, [generation.note]))
        work.notes.update(self.store.notes)
        return work

    def _judged(self, attempt: _Attempt, generation: Generation) -> Result:
        result = grade(attempt.arm.contract, attempt.case, generation, attempt.arm.name, attempt.sample)
        if not attempt.number:
            return result
        tokens = None if result.tokens is None else result.tokens + attempt.tokens_before
        return dataclasses.replace(result, attempts=attempt.number + 1, tokens=tokens)

    def _measured(self, result: Result) -> Result:
        if not self.measures or result.outcome == "error":
            return result
        try:
            with guarded("a plugin's metric", None):
                scores = {name: measure(result) for name, measure in self.measures.items()}
                return dataclasses.replace(
                    result, measures={n: s if s is None else float(s) for n, s in scores.items()}
                )
        except UserError as error:
            return dataclasses.replace(result, outcome="error", reason=str(error))

    def _generations(
        self,
        model: Model | None,
        group: list[_Attempt],
        decoders: Callable[[Model], Decoder],
        work: BatchResults,
        title: str,
    ) -> list[Generation]:
        if model is None:
            return [gold_generation(attempt.arm.contract, attempt.case) for attempt in group]
        done: dict[int, Generation] = {}
        fault = "the decoder gave no answer to this request"
        try:
            with guarded(f'the decoder of "{model.name}"', None):
                decoder = decoders(model)
                work.decoders |= dict.fromkeys({attempt.arm.name for attempt in group}, decoder.describe())
                requests = [attempt.request(trace=self.trace) for attempt in group]
                device = getattr(decoder, "device", None)
                with self.take_turn(device) if device else nullcontext():
                    done.update(self._decode(decoder, requests, work, title))
        except UserError as error:
            work.model_faults.add(fault := str(error))
        return [done.get(index) or Generation(error=fault) for index in range(len(group))]

    def _decode(
        self, decoder: Decoder, requests: list[Request], work: BatchResults, title: str
    ) -> Iterator[tuple[int, Generation]]:
        keys = [decoder.cache_key(request) for request in requests]
        missing = []
        for index, key in enumerate(keys):
            if key and (kept := self.store.get(key)):
                work.cached += 1
                yield index, kept
            else:
                missing.append(index)
        if not missing:
            return
        with self.progress.task(title, "output", len(missing)) as update:
            for count, (place, generation) in enumerate(decoder.generate([requests[i] for i in missing]), 1):
                if key := keys[missing[place]]:
                    self.store.put(key, generation)
                work.generated += 1
                update(count, len(missing))
                yield missing[place], generation
