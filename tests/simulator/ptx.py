"""PTX text to the instructions of cpp/instruction.h. What it does not know, it refuses by name."""

import re
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from tests.simulator.timing_model import instruction_cost

_HEADER = (Path(__file__).parent / "cpp" / "instruction.h").read_text()


def _enum(name: str) -> dict[str, int]:
    (body,) = re.findall(rf"enum class {name} : i64 {{(.*?)}}", _HEADER, re.DOTALL)
    members = re.findall(r"([A-Z]\w*)(?: = (\d+))?", body)
    return {member.lower().rstrip("_"): int(value or place) for place, (member, value) in enumerate(members)}


OPS, TYPES, MODES, FLAGS = map(_enum, ("Op", "Type", "Mode", "Flag"))
TYPES |= {f"b{bits}": TYPES[f"u{bits}"] for bits in (8, 16, 32, 64)}
FIXED_REGISTERS = ["%tid.x", "%ctaid.x", "%ctaid.y", "%ctaid.z", "%nctaid.x", "%nctaid.y", "%nctaid.z", "_"]
DISCARDED = FIXED_REGISTERS.index("_")
MOST_RESULTS, MOST_SOURCES = 4, 5

_ALIASES = {"red": "atom", "cvta": "mov", "exit": "ret", "membar": "nop", "fence": "nop", "barrier": "bar"}
_WITHOUT_RESULT = {"st", "red", "stmatrix", "bar", "barrier", "bra", "ret", "exit", "trap", "membar", "fence"}
_PART_OF_THE_NAME = {"hi", "wide", "warp"}
_VECTORS = {"v2": 2, "v4": 4, "x1": 1, "x2": 2, "x4": 4}
_IGNORED = {
    *("global", "param", "to", "gpu", "cta", "sys", "gl", "sc", "relaxed"),  # spaces, scopes and orders
    *("nc", "ca", "cg", "cs", "wb", "wt"),  # hints for caches
    *("sync", "aligned", "uni", "lo", "rn", "approx", "full", "wrap", "m8n8"),  # what the machine does anyway
}
_KNOWN = {*_IGNORED, *_PART_OF_THE_NAME, *_VECTORS, *TYPES, *MODES, *FLAGS, "acq_rel"}


@dataclass
class Instruction:
    op: str
    type: str
    source_type: str
    modifiers: list[str]
    guard: int | None
    line: int
    count: int = 1
    results: list[int] = field(default_factory=list)
    sources: list[int] = field(default_factory=list)
    offset: int = 0
    label: str | None = None
    """Where a branch goes."""


@dataclass
class Kernel:
    code: np.ndarray
    """One row of int64 for each instruction."""
    num_parameters: int
    literals: list[int]
    """The constants that follow the parameters."""
    num_registers: int
    lines: list[str]
    """Each line of source that the instructions refer to by number, as `file:line`."""
    line_numbers: list[int]
    """That number for each instruction."""


class _Operands:
    """Numbers registers from 0 up, and constants from -1 down. The kernel's parameters are the first constants."""

    def __init__(self, parameters: list[str]) -> None:
        self.parameters = {name: place for place, name in enumerate(parameters)}
        self.literals: dict[int, int] = {}
        self.registers = {name: place for place, name in enumerate(FIXED_REGISTERS)}

    def number(self, word: str) -> int:
        if word in self.parameters:
            return -1 - self.parameters[word]
        if (value := _literal(word)) is not None:
            return -1 - len(self.parameters) - self.literals.setdefault(value % 2**64, len(self.literals))
        if word not in self.registers and not re.fullmatch(r"%(p|r|rs|rd|f|fd)\d+|[a-z_]\w*", word):
            raise NotImplementedError(f"the simulator does not know the PTX operand {word!r}")
        return self.registers.setdefault(word, len(self.registers))


def _literal(word: str) -> int | None:
    if word == "global_smem":  # the start of shared memory
        return 0
    if re.fullmatch(r"0[fd][0-9A-F]{8,16}", word):
        return int(word[2:], 16)
    if re.fullmatch(r"-?(0x[0-9a-fA-F]+|\d+)U?", word):
        return int(word.rstrip("U"), 0)
    return None


def decode(ptx: str) -> Kernel:
    files = {number: Path(path).name for number, path in re.findall(r'\.file\s+(\d+) "(.*?)"', ptx)}
    text = re.sub(r"//.*|\.pragma .*;", "", ptx)
    ((head, body),) = re.findall(r"\.entry \w+\((.*?)\).*?\n{(.*?)\n}", text, re.DOTALL)
    operands = _Operands(re.findall(r"\.param \.\w+ .*?(\w+),?\s*$", head, re.MULTILINE))
    instructions: list[Instruction] = []
    labels, lines, line = {}, {"?": 0}, 0
    for statement in re.findall(r"\.loc\s.*|\$\w+:|[@.a-z][^;]*;", body):
        if statement.startswith(".loc"):
            file, number = statement.split()[1:3]
            line = lines.setdefault(f"{files[file]}:{number}", len(lines))
        elif statement.endswith(":"):
            labels[statement[:-1]] = len(instructions)
        elif not statement.startswith(".reg"):
            instructions.append(_parse(statement, line, operands))
    for instruction in instructions:
        if instruction.label is not None:
            instruction.offset = labels[instruction.label]
    places, zero = _allocate_registers(instructions), operands.number("0")
    return Kernel(
        code=np.array([_encode(instruction, places, zero) for instruction in instructions], np.int64),
        num_parameters=len(operands.parameters),
        literals=list(operands.literals),
        num_registers=max(places.values()) + 1,
        lines=list(lines),
        line_numbers=[instruction.line for instruction in instructions],
    )


def _parse(statement: str, line: int, operands: _Operands) -> Instruction:
    refusal = NotImplementedError(f"the simulator does not know the PTX instruction {statement!r}")
    ((negated, guard, opcode, arguments),) = re.findall(r"^(?:@(!?)(\S+)\s+)?([\w.:]+)\s*(.*);", statement, re.DOTALL)
    name, *modifiers = opcode.replace("shared::cta", "shared").lower().split(".")
    modifiers = [modifier for modifier in modifiers if not modifier.startswith(("l1::", "l2::"))]
    if "acq_rel" in modifiers:
        modifiers += ["release", "acquire"]
    if negated:
        modifiers.append("negated")
    op = _ALIASES.get(name, name) + "".join(modifier for modifier in modifiers if modifier in _PART_OF_THE_NAME)
    result_type, source_type, *_ = *(modifier for modifier in modifiers if modifier in TYPES), "u64", "u64"
    computes_in_halves = result_type in ("f16", "bf16") and op not in ("cvt", "mov", "ld", "st")
    if op not in OPS or not _KNOWN.issuperset(modifiers) or computes_in_halves or re.search("[|!]", arguments):
        raise refusal

    parsed = Instruction(op, result_type, source_type, modifiers, operands.number(guard) if guard else None, line)
    parsed.count = next((_VECTORS[modifier] for modifier in modifiers if modifier in _VECTORS), 1)
    groups = []
    if op == "bra":
        parsed.label = arguments.strip()
    else:
        for argument in re.findall(r"{.*?}|\[.*?\]|[^,\s]+", arguments):
            if argument.startswith("["):
                argument, _, offset = argument.strip("[] ").replace(" ", "").partition("+")
                parsed.offset = int(offset or "0", 0)
            groups.append([operands.number(word) for word in re.findall(r"[^{},\s]+", argument)])
    parsed.results = [DISCARDED] if name in _WITHOUT_RESULT else groups.pop(0)
    parsed.sources = [source for group in groups for source in group]

    if "param" in modifiers:
        if parsed.offset or parsed.count > 1:
            raise refusal
        parsed.op = "mov"
        if result_type.startswith("s"):  # a narrow parameter may be read into a wide register
            parsed.op, parsed.source_type = "cvt", result_type
    elif op == "mov" and len(parsed.sources) > 1:
        parsed.op, parsed.count = "pack", len(parsed.sources)
    elif op == "mov" and len(parsed.results) > 1:
        parsed.op, parsed.count = "unpack", len(parsed.results)
    return parsed


def _allocate_registers(instructions: list[Instruction]) -> dict[int, int]:
    """Registers that live within one basic block share places, which keeps a warp's state in the host's cache."""
    last_uses = _last_uses_within_a_block(instructions)
    places = {register: register for register in range(len(FIXED_REGISTERS))}
    free: list[int] = []
    num_places = len(places)
    for position, instruction in enumerate(instructions):
        operands = dict.fromkeys((*instruction.sources, instruction.guard, *instruction.results))
        registers = [operand for operand in operands if operand is not None and operand > DISCARDED]
        for register in registers:
            if register in places:
                continue
            if free and register in last_uses:
                places[register] = free.pop()
            else:
                places[register] = num_places
                num_places += 1
        free += [places[register] for register in registers if last_uses.get(register) == position]
    return places


def _last_uses_within_a_block(instructions: list[Instruction]) -> dict[int, int]:
    """For each register that one basic block writes before it reads, and no other uses, where it is last used."""
    branches = [position for position, instruction in enumerate(instructions) if instruction.op == "bra"]
    block_starts = {start for branch in branches for start in (branch + 1, instructions[branch].offset)}
    homes: dict[int, int | None] = {}
    last_uses, block = {}, 0
    for position, instruction in enumerate(instructions):
        if position in block_starts:
            block += 1
        read = instruction.sources
        if instruction.guard is not None:  # lanes that skip the instruction keep their results' old values
            read = [*read, instruction.guard, *instruction.results]
        for register in read:
            homes.setdefault(register, None)
        for register in (*read, *instruction.results):
            if homes.setdefault(register, block) != block:
                homes[register] = None
            last_uses[register] = position
    return {register: position for register, position in last_uses.items() if homes[register] is not None}


def _encode(instruction: Instruction, places: dict[int, int], zero: int) -> list[int]:
    results = instruction.results + [DISCARDED] * (MOST_RESULTS - len(instruction.results))
    sources = instruction.sources + [zero] * (MOST_SOURCES - len(instruction.sources))
    return [
        OPS[instruction.op],
        TYPES[instruction.type],
        TYPES[instruction.source_type],
        next((MODES[modifier] for modifier in instruction.modifiers if modifier in MODES), MODES["none"]),
        sum({FLAGS[modifier] for modifier in instruction.modifiers if modifier in FLAGS}),
        -1 if instruction.guard is None else places[instruction.guard],
        instruction.count,
        *(places[result] for result in results[:MOST_RESULTS]),
        *(source if source < 0 else places[source] for source in sources[:MOST_SOURCES]),
        instruction.offset,
        instruction.line,
        *instruction_cost(instruction.op, instruction.type, instruction.source_type),
    ]
