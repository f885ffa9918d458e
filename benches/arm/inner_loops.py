"""Models the inner loops of a model's NEON kernels with llvm-mca. Operands count as lying in the first cache.

Usage: python3 benches/arm/inner_loops.py MODEL TARGET CORE, such as `models/resnet18.onnx aarch64 neoverse-n1`.
"""

import re
import statistics
import subprocess
import sys

# The multiply-adds that each instruction does.
PRODUCTS = {"fmla": 4, "smlal": 4, "smlal2": 4, "mul": 8, "mla": 8, "udot": 16, "usdot": 16, "sudot": 16}
TRIPS = 50


def products(loop: list[str]) -> int:
    """Of a register tile. A product with a constant is a correction or a transform, and does not count."""
    constants: set[str] = set()
    total = 0
    for instruction in loop:
        name, registers = instruction.split()[0], re.findall(r"\b[vqs](\d+)", instruction)
        if registers and not constants.intersection(registers[1:]):
            total += PRODUCTS.get(name, 0)
        if re.match(r"ldr q\d+, #", instruction):
            constants.add(registers[0])
        elif not name.startswith("st"):
            constants.difference_update(registers[: 2 if name == "ldp" else 1])
    return total


def inner_loops(function: list[str]) -> list[list[str]]:
    loops = []
    for end, instruction in enumerate(function):
        if back := re.match(r"b\.lt #-(\d+)", instruction):
            loop = function[end - int(back[1]) // 4 : end + 1]
            if not any(re.match(r"b[. ]", text) for text in loop[:-1]):
                loops.append(loop)
    return loops


def cycles(loop: list[str], core: str) -> float:
    command = [
        "llvm-mca-22",
        "-mtriple=aarch64",
        f"-mcpu={core}",
        f"-iterations={TRIPS}",
        "-all-views=0",
        "-summary-view",
    ]
    report = subprocess.run(command, input="\n".join(loop), text=True, stdout=subprocess.PIPE, check=True).stdout
    return int(re.findall(r"Total Cycles: +(\d+)", report)[0]) / TRIPS


def main(model: str, target: str, core: str) -> None:
    command = ["rtvm", "inspect", model, "--target", target, "--threads", "4", "--no-records", "--emit", "asm"]
    listing = subprocess.run(command, text=True, stdout=subprocess.PIPE, check=True).stdout
    rates: dict[str, list[float]] = {}
    for function in listing.split(":  ret\n"):
        loops = inner_loops(re.findall(r"^ *[0-9a-f]+:  (.*)", function, re.MULTILINE))
        loop = max(loops, key=products, default=[])
        if any(re.match(r"fmla.*\[0]|smlal|sadalp|s?udot", text) for text in loop):
            kind = next(text.split()[0] for text in loop if text.split()[0] in PRODUCTS)
            rates.setdefault(kind, []).append(products(loop) / cycles(loop, core))
    for kind, found in rates.items():
        spread = f"{min(found):.1f} to {max(found):.1f}"
        print(f"{kind}: {len(found)} kernels, {statistics.median(found):.1f} multiply-adds a cycle ({spread})")


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    main(*sys.argv[1:])
