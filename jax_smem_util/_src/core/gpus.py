"""The table of GPUs, and the many spellings of their names."""

import difflib
import functools
import re

_KIB = 1024

# Bytes of shared memory that one block may use.
LIMITS: dict[str, int] = {
    arch: kib * _KIB
    for kib, archs in (
        (96, "sm_70 sm_72"),
        (64, "sm_75"),
        (163, "sm_80 sm_87"),
        (99, "sm_86 sm_89 sm_120 sm_121"),
        (227, "sm_90 sm_100 sm_103 sm_110"),
        (64, "gfx906 gfx908 gfx90a gfx942"),
        (160, "gfx950"),
        (64, "gfx1010 gfx1012 gfx1030 gfx1031 gfx1032 gfx1034 gfx1100 gfx1101"),
        (64, "gfx1102 gfx1103 gfx1150 gfx1151 gfx1152 gfx1153 gfx1200 gfx1201"),
    )
    for arch in archs.split()
}

# Architecture, the driver's name for a series, and the models in it.
_SERIES = (
    ("sm_70", "Tesla {}", "V100 V100S"),
    ("sm_70", "Quadro {}", "GV100"),
    ("sm_70", "NVIDIA TITAN {}", "V"),
    ("sm_72", "{}", "Xavier"),
    ("sm_75", "Tesla {}", "T4"),
    ("sm_75", "NVIDIA {}", "T4G T400 T500 T550 T600 T1000 T1200"),
    ("sm_75", "NVIDIA TITAN {}", "RTX"),
    ("sm_75", "Quadro {}", "T1000 T2000"),
    ("sm_75", "Quadro RTX {}", "3000 4000 5000 6000 8000"),
    ("sm_75", "NVIDIA GeForce GTX {}", "1630 1650 1660"),
    ("sm_75", "NVIDIA GeForce RTX {}", "2060 2070 2080"),
    ("sm_80", "NVIDIA {}", "A100 A100X A30 A30X A800"),
    ("sm_86", "NVIDIA {}", "A10 A10G A10M A2 A16 A40"),
    ("sm_86", "NVIDIA RTX A{}",
     "400 500 1000 2000 3000 4000 4500 5000 5500 6000"),
    ("sm_86", "NVIDIA GeForce RTX {}", "2050 3050 3060 3070 3080 3090"),
    ("sm_87", "{}", "Orin"),
    ("sm_89", "NVIDIA {}", "L4 L2 L20 L40 L40S L40G"),
    ("sm_89", "NVIDIA RTX {} Ada Generation",
     "500 1000 2000 2000E 3000 3500 4000 4500 5000 5880 6000"),
    ("sm_89", "NVIDIA RTX {} SFF Ada Generation", "4000"),
    ("sm_89", "NVIDIA GeForce RTX {}", "4050 4060 4070 4080 4090 4090D"),
    ("sm_90", "NVIDIA {}", "H100 H200 H20 H800 GH200"),
    ("sm_100", "NVIDIA {}", "B200 B100 GB200"),
    ("sm_103", "NVIDIA {}", "B300 GB300"),
    ("sm_110", "NVIDIA {}", "Thor"),
    ("sm_120", "NVIDIA RTX PRO {} Blackwell",
     "6000 500 1000 2000 3000 4000 4500 5000"),
    ("sm_120", "NVIDIA GeForce RTX {}", "5050 5060 5070 5080 5090 5090D"),
    ("sm_121", "NVIDIA {}", "GB10"),
    ("sm_121", "NVIDIA DGX {}", "Spark"),
    ("gfx906", "AMD Instinct {}", "MI50 MI60"),
    ("gfx906", "AMD Radeon {}", "VII"),
    ("gfx908", "AMD Instinct {}", "MI100"),
    ("gfx90a", "AMD Instinct {}", "MI250 MI250X MI210"),
    ("gfx942", "AMD Instinct {}", "MI300X MI300 MI300A MI308X MI325X MI325"),
    ("gfx950", "AMD Instinct {}", "MI355X MI355 MI350X MI350"),
    ("gfx1010", "AMD Radeon RX {}", "5600 5700"),
    ("gfx1012", "AMD Radeon RX {}", "5500"),
    ("gfx1030", "AMD Radeon RX {}", "6800 6900 6950"),
    ("gfx1030", "AMD Radeon PRO {}", "W6800 V620"),
    ("gfx1031", "AMD Radeon RX {}", "6700 6750"),
    ("gfx1032", "AMD Radeon RX {}", "6600 6650"),
    ("gfx1034", "AMD Radeon RX {}", "6400 6500"),
    ("gfx1100", "AMD Radeon RX {}", "7900"),
    ("gfx1100", "AMD Radeon PRO {}", "W7800 W7900"),
    ("gfx1101", "AMD Radeon RX {}", "7700 7800"),
    ("gfx1101", "AMD Radeon PRO {}", "W7700 V710"),
    ("gfx1102", "AMD Radeon RX {}", "7600"),
    ("gfx1102", "AMD Radeon PRO {}", "W7500 W7600"),
    ("gfx1103", "AMD Radeon {}", "760M 780M"),
    ("gfx1150", "AMD Radeon {}", "880M 890M"),
    ("gfx1151", "AMD Radeon {}", "8050S 8060S"),
    ("gfx1200", "AMD Radeon RX {}", "9060"),
    ("gfx1201", "AMD Radeon RX {}", "9070"),
    ("gfx1201", "AMD Radeon AI PRO {}", "R9700"),
)

# Device kind to architecture.
PRODUCTS: dict[str, str] = {
    series.format(model): arch
    for arch, series, models in _SERIES
    for model in models.split()
}

# "Quadro" is no mere brand: a Quadro RTX 6000 is not an RTX 6000 Ada.
_BRANDS = (r"^(?:nvidia|geforce|tesla|grid|jetson|agx|amd|instinct|radeon"
           r"|\(tm\)|\(r\)|[\W_])+")
# What may follow a model's name with no space between: "A100" is no "A10".
_MODEL_END = r"(?![a-z\d])|ti|super|xt|gre|nvl|sxm|pcie|blackwell|gen|\d+gb"


def parse_arch(text: str) -> str | None:
  """Reads "8.9", "SM 90a" or "gfx90a:xnack-" as an architecture's name."""
  text = re.sub(r"[\s_-]", "", text.lower())
  if match := re.fullmatch(r"(?:sm(\d+)\.?|(\d+)\.)(\d)[af]?", text):
    return f"sm_{match[1] or match[2]}{match[3]}"
  match = re.fullmatch(r"(gfx[\da-f]+)(?::.*)?", text)
  return match[1] if match else None


def find_product(name: str) -> str | None:
  """Returns the key of PRODUCTS that `name` spells, whatever trails it."""
  text = re.sub(_BRANDS, "", name.lower())
  for end in range(len(text), 0, -1):  # The longest first: "L40S", not "L40".
    product = _spellings().get(_squash(text[:end]))
    if product and re.match(_MODEL_END, text[end:]):
      other_vendor = "nvidia" if product.startswith("AMD") else "amd"
      return None if other_vendor in name.lower() else product
  return None


def near_names(name: str) -> list[str]:
  """Returns the known products and architectures that look most like `name`."""
  known = _spellings() | {_squash(arch): arch for arch in LIMITS}
  text = _squash(re.sub(_BRANDS, "", name.lower()))
  close = difflib.get_close_matches(text, known, n=8, cutoff=0.4)
  return list(dict.fromkeys(known[key] for key in close))[:5]


def _squash(text: str) -> str:
  return re.sub(r"[\W_]", "", text)


@functools.cache
def _spellings() -> dict[str, str]:
  spellings = {}
  for product in PRODUCTS:
    model = re.sub(_BRANDS, "", product.lower())
    model = re.sub(" blackwell| generation", "", model)
    spellings[_squash(model)] = product
    # People drop the series: "4090", "A6000", "W7900".
    spellings[_squash(re.sub("^(rtx|gtx|rx|pro|ai pro) ", "", model))] = product
  return spellings
