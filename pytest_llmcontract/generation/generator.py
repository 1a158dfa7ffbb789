"""The first stage: a batch of attempts to their generations, through the cache."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field

from pytest_llmcontract.generation.arms import Attempt
from pytest_llmcontract.generation.cache import GenerationCache
from pytest_llmcontract.generation.gold import gold_generation
from pytest_llmcontract.generation.measures import checked, is_enough, priced
from pytest_llmcontract.suite.arm import Arm, Measure
from pytest_llmcontract.support.progress import Progress
from pytest_llmcontract.support.usercode import guarded
from pytest_llmcontract.values import Decoder, Generation, Json, Model, Request, UserError

GetDecoder = Callable[[Model], Decoder]
CaseArm = tuple[str, str]
"""A case's ID, and an arm's name."""

_NO_ANSWER = "the decoder gave no answer to this request"


@dataclass(frozen=True)
class LocalWork:
    """What a local model's generations took of the machine when they were decoded."""

    tokens: int = 0
    seconds: float = 0
    weight_bytes: int = 0
    peak_memory: int = 0
    """0 where it is not known."""

    @property
    def tokens_per_second(self) -> float:
        return self.tokens / self.seconds if self.seconds else 0

    def __add__(self, other: "LocalWork") -> "LocalWork":
        sizes = max(self.weight_bytes, other.weight_bytes), max(self.peak_memory, other.peak_memory)
        return LocalWork(self.tokens + other.tokens, self.seconds + other.seconds, *sizes)


@dataclass
class GenerationLog:
    """What it took to get some generations."""

    generated: int = 0
    cached: int = 0
    decoders: dict[str, Mapping[str, Json]] = field(default_factory=dict)
    """By arm, what its decoder says of itself."""
    served_models: dict[str, set[str]] = field(default_factory=dict)
    """By arm, what has really answered: the models that a server names, or the function."""
    notes: set[str] = field(default_factory=set)
    failed_models: dict[CaseArm, str] = field(default_factory=dict)
    """The outputs whose error is a whole model's, and no one case's, each with that model's name."""
    local_work: dict[str, LocalWork] = field(default_factory=dict)
    """By arm."""

    def add(self, other: "GenerationLog") -> None:
        self.generated += other.generated
        self.cached += other.cached
        self.decoders |= other.decoders
        self.notes |= other.notes
        self.failed_models |= other.failed_models
        for arm, names in other.served_models.items():
            self.served_models.setdefault(arm, set()).update(names)
        for arm, work in other.local_work.items():
            self.local_work[arm] = self.local_work.get(arm, LocalWork()) + work

    def note(self, arm: str, generation: Generation) -> None:
        if generation.served_model:
            self.served_models.setdefault(arm, set()).add(generation.served_model)
        if generation.note:
            self.notes.add(generation.note)
        if usage := generation.usage:
            work = LocalWork(generation.tokens or 0, usage.seconds, usage.weight_bytes, usage.peak_memory or 0)
            self.local_work[arm] = self.local_work.get(arm, LocalWork()) + work


@dataclass(frozen=True)
class Generator:
    cache: GenerationCache
    progress: Progress = field(default_factory=Progress)
    trace: bool = False
    take_turn: Callable[[str], AbstractContextManager[object]] = nullcontext
    """Held while a device decodes."""

    def generate(
        self, attempts: Sequence[Attempt], decoders: GetDecoder, log: GenerationLog, title: str
    ) -> list[Generation]:
        by_model: dict[Model | None, list[int]] = {}
        for index, attempt in enumerate(attempts):
            by_model.setdefault(attempt.arm.model, []).append(index)
        found: dict[int, Generation] = {}
        for model, indices in by_model.items():
            own = [attempts[index] for index in indices]
            if model is None:
                made = [gold_generation(attempt.arm.contract, attempt.case) for attempt in own]
            else:
                requests = [attempt.request(trace=self.trace) for attempt in own]
                made = self.answer(model, requests, decoders, log, title, [attempt.arm for attempt in own])
            found.update(zip(indices, made, strict=True))
        return [found[index] for index in range(len(attempts))]

    def answer(
        self,
        model: Model,
        requests: list[Request],
        decoders: GetDecoder,
        log: GenerationLog,
        title: str,
        arms: Sequence[Arm] = (),
    ) -> list[Generation]:
        """`arms` has each request's arm, if they come from arms."""
        names = [arm.name for arm in arms] or [request.arm for request in requests]
        needs = [arm.needs for arm in arms] or [frozenset()] * len(requests)
        done: dict[int, Generation] = {}
        fault = _NO_ANSWER
        try:
            with _guard(decoders, model):
                decoder = decoders(model)
            with _guard(decoder, model):
                for arm in set(names):
                    log.decoders[arm] = decoder.describe()
                    log.served_models.setdefault(arm, set()).update(filter(None, [getattr(decoder, "identity", None)]))
                device = getattr(decoder, "device", None)
                with self.take_turn(device) if device else nullcontext():
                    for index, generation in self._decode(decoder, requests, needs, log, title):
                        done[index] = priced(generation, model, decoder)
        except UserError as error:
            fault = str(error)
            log.failed_models |= {(r.case_id, names[n]): model.name for n, r in enumerate(requests) if n not in done}
        for index, generation in done.items():
            log.note(names[index], generation)
            if requests[index].trace and generation.trace is None and generation.error is None:
                log.notes.add(f'--llm-trace recorded nothing for "{model.name}": only a local model can be traced')
        log.notes.update(self.cache.notes)
        return [done.get(index) or Generation(error=fault) for index in range(len(requests))]

    def _decode(
        self,
        decoder: Decoder,
        requests: list[Request],
        needs: Sequence[frozenset[Measure]],
        log: GenerationLog,
        title: str,
    ) -> Iterator[tuple[int, Generation]]:
        keys = [decoder.cache_key(request) for request in requests]
        missing = []
        for index, key in enumerate(keys):
            if key and (kept := self.cache.get(key)) and is_enough(kept, requests[index], needs[index]):
                log.cached += 1
                yield index, kept
            else:
                missing.append(index)
        if not missing:
            return
        with self.progress.task(title, "output", len(missing)) as update:
            for count, (place, reply) in enumerate(decoder.generate([requests[i] for i in missing]), 1):
                generation = checked(reply)
                if key := keys[missing[place]]:
                    self.cache.put(key, generation)
                log.generated += 1
                update(count, len(missing))
                yield missing[place], generation


def _guard(callee: object, model: Model) -> AbstractContextManager[None]:
    """What a plugin's decoder raises is its model's error. What ours raise, but for UserError, is our bug."""
    is_ours = type(callee).__module__.startswith("pytest_llmcontract.")
    return nullcontext() if is_ours else guarded(f'the decoder of "{model.name}"', None)
