"""Turns one pass of the `compute` check's kernels into findings.

A pass is one run of all the kernels, whatever its result. An SM is one of a GPU's streaming multiprocessors.
A miscalculation that all GPUs share is inconclusive, because it is more likely gpugate's own mistake.
"""

from collections.abc import Iterator, Sequence

from gpugate.api.findings import Finding, Part, Verdict
from gpugate.hardware.codes import WRONG_ANSWER, WRONG_MEMORY
from gpugate.hardware.compute.readings import Pass

_MAX_NAMED_SMS = 4
_WORD_BYTES = 8
_LIKELY_OUR_MISTAKE = "so it is more likely gpugate's own mistake than the hardware's"


def judge_pass(parts: Sequence[Part], passes: Sequence[Pass], seed: int) -> list[Finding]:
    """Judges one pass. `parts` and `passes` have one entry for each GPU."""
    formats = list(passes[0].wrong)
    wrong_everywhere = [form for form in formats if _is_wrong_on_every_sm(form, passes)]
    memory_wrong_alike = _is_memory_alike(passes)
    findings = []
    if wrong_everywhere:
        names = ", ".join(wrong_everywhere)
        message = f"every SM of every GPU got {names} wrong (seed {seed}), {_LIKELY_OUR_MISTAKE}"
        findings.append(Finding(code="AllWrongAlike", verdict=Verdict.INCONCLUSIVE, message=message))
    if memory_wrong_alike and passes[0].wrong_words:
        message = (
            f"every GPU has the same words of its memory wrong, or most of them (seed {seed}), "
            f"{_LIKELY_OUR_MISTAKE}"
        )
        findings.append(Finding(code="AllWrongAlike", verdict=Verdict.INCONCLUSIVE, message=message))
    for part, reading in zip(parts, passes, strict=True):
        findings += _judge_products(
            part, reading, [form for form in formats if form not in wrong_everywhere], seed
        )
        if reading.wrong_words and not memory_wrong_alike:
            message = (
                f"GPU {part.pci} read {reading.wrong_words} of its memory's words wrongly, the last at "
                f"{reading.wrong_offset:#x}, in the bits {reading.wrong_bits:#x} (seed {seed})"
            )
            findings.append(Finding(code=WRONG_MEMORY, verdict=Verdict.UNHEALTHY, message=message, part=part))
    return findings


def _is_wrong_on_every_sm(form: str, passes: Sequence[Pass]) -> bool:
    """Says whether, on every GPU, some SMs took part and all of them miscalculated in this format."""
    return all(len(reading.wrong[form]) == reading.reached[form] > 0 for reading in passes)


def _is_memory_alike(passes: Sequence[Pass]) -> bool:
    """Says whether several GPUs have the very same memory errors, or all have most of their words wrong."""
    if len(passes) > 1 and len({(reading.wrong_words, reading.wrong_offset) for reading in passes}) == 1:
        return True
    return all(reading.wrong_words * _WORD_BYTES * 2 > reading.memory_bytes for reading in passes)


def _judge_products(part: Part, reading: Pass, formats: Sequence[str], seed: int) -> Iterator[Finding]:
    if failed := [form for form in formats if reading.wrong[form]]:
        sms = sorted({sm for form in failed for sm in reading.wrong[form]})
        more = f" and {len(sms) - _MAX_NAMED_SMS} more" if len(sms) > _MAX_NAMED_SMS else ""
        message = (
            f"GPU {part.pci} multiplies wrongly on SM {', '.join(map(str, sms[:_MAX_NAMED_SMS]))}{more}, "
            f"in {', '.join(failed)} (seed {seed})"
        )
        evidence = f"{sum(sum(reading.wrong[form].values()) for form in failed)} wrong values"
        yield Finding(
            code=WRONG_ANSWER, verdict=Verdict.UNHEALTHY, message=message, part=part, evidence=evidence
        )
    if (reached := min(reading.reached.values())) < reading.sms:
        message = f"only {reached} of its {reading.sms} SMs took part"
        yield Finding(code="SmsNotReached", verdict=Verdict.INCONCLUSIVE, message=message, part=part)
