"""Cross-compiles C for a Cortex-M core."""

import shutil
import subprocess
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

lazy from elftools.elf.constants import SH_FLAGS
lazy from elftools.elf.elffile import ELFFile

from nodesim.errors import InputError
from nodesim.extras import format_install_hint

COMPILER = "arm-none-eabi-gcc"
INSTALL_HINT = (
    "Install it with its C library: `apt install gcc-arm-none-eabi libnewlib-arm-none-eabi`, "
    "`brew install --cask gcc-arm-embedded`, or Arm's GNU Toolchain from developer.arm.com."
)
CORE_FLAGS = {
    "m0plus": "-mcpu=cortex-m0plus",
    "m4f": "-mcpu=cortex-m4 -mfloat-abi=hard -mfpu=fpv4-sp-d16",
    "m33": "-mcpu=cortex-m33 -mfloat-abi=hard -mfpu=fpv5-sp-d16",
    "m7": "-mcpu=cortex-m7 -mfloat-abi=hard -mfpu=fpv5-d16",
}
C_FLAGS = "-std=c99 -Wall -Wextra -pedantic -fwrapv -ffp-contract=off -fno-math-errno"
FLASH_ADDRESS, RAM_ADDRESS = 0x0800_0000, 0x2000_0000
_LINK_FLAGS = (
    "-ffunction-sections -fdata-sections -nostartfiles --specs=nano.specs -Wl,--gc-sections "
    f"-Wl,-Ttext={FLASH_ADDRESS:#x},-Tdata={RAM_ADDRESS:#x},-e,firmware_step,-u,firmware "
    "-Wl,-u,firmware_flops,-u,firmware_saturations -DFIRMWARE_FAULT=__builtin_trap"
)


@dataclass(frozen=True)
class Image:
    mcu: str
    sections: dict[int, bytes]  # keyed by load address
    symbols: dict[str, int]
    flash_bytes: int  # code, constants and initial values of RAM
    static_ram_bytes: int


def require_tools() -> None:
    if shutil.which(COMPILER) is None:
        raise InputError(f"--verify needs {COMPILER}, which is not on the PATH. {INSTALL_HINT}")
    if not (find_spec("unicorn") and find_spec("elftools")):
        raise InputError(f"--verify needs unicorn and pyelftools. {format_install_hint('verify')}")


def cross_compile(sources: Mapping[str, str], mcu: str, optimisation: str = "-Os") -> Image:
    """Compile `sources`, C files keyed by name, which must define `firmware_step` and
    `firmware`.
    """
    with tempfile.TemporaryDirectory(prefix="nodesim-") as build_directory:
        for name, text in sources.items():
            Path(build_directory, name).write_text(text, "utf-8")
        flags = f"{CORE_FLAGS[mcu]} {C_FLAGS} {optimisation} {_LINK_FLAGS}".split()
        translation_units = [name for name in sources if name.endswith(".c")]
        command = [COMPILER, *flags, *translation_units, "-lm", "-o", "image.elf"]
        process = subprocess.run(
            command, cwd=build_directory, capture_output=True, text=True, check=False
        )
        if process.returncode != 0:
            raise InputError(f"{COMPILER} failed:\n{process.stderr[-2000:]}\n{INSTALL_HINT}")
        return _read_image(Path(build_directory, "image.elf"), mcu)


def _read_image(file: Path, mcu: str) -> Image:
    with file.open("rb") as stream:
        elf = ELFFile(stream)
        loaded_sections = [
            section for section in elf.iter_sections() if section["sh_flags"] & SH_FLAGS.SHF_ALLOC
        ]
        symbols = elf.get_section_by_name(".symtab").iter_symbols()
        return Image(
            mcu=mcu,
            sections={
                section["sh_addr"]: section.data()
                for section in loaded_sections
                if section.data_size
            },
            symbols={symbol.name: symbol["st_value"] for symbol in symbols},
            flash_bytes=sum(
                section.data_size
                for section in loaded_sections
                if section["sh_type"] != "SHT_NOBITS"
            ),
            static_ram_bytes=sum(
                ram_section.data_size
                for ram_section in loaded_sections
                if ram_section["sh_addr"] >= RAM_ADDRESS
            ),
        )
