"""The table of GPUs, and the many spellings of their names."""

import difflib
import functools
import re

# Bytes of shared memory that one block may use.
LIMITS: dict[str, int] = {
    arch: kib * 1024
    for kib, archs in (
        (96, "sm_70 sm_72"),
        (64, "sm_75"),
        (163, "sm_80 sm_87"),
        (99, "sm_86 sm_89 sm_120 sm_121"),
        (227, "sm_90 sm_100 sm_103 sm_107 sm_110"),
        (64, "gfx906 gfx908 gfx90a gfx942"),
        (160, "gfx950"),
        (320, "gfx1250"),
        (64, "gfx1010 gfx1011 gfx1012 gfx1030 gfx1031 gfx1032 gfx1033 gfx1034"),
        (64, "gfx1035 gfx1036 gfx1100 gfx1101 gfx1102 gfx1103 gfx1150 gfx1151"),
        (64, "gfx1152 gfx1153 gfx1200 gfx1201"),
    )
    for arch in archs.split()
}

# Architecture, the driver's name for a series, and its models, each with its
# SMs or compute units where they are published. An architecture's first model
# stands for it.
_SERIES = """\
sm_70|Tesla {}|V100:80 V100S:80
sm_70|Quadro {}|GV100:80
sm_70|NVIDIA TITAN {}|V:80
sm_72|{}|Xavier:8
sm_75|Tesla {}|T4:40
sm_75|NVIDIA {}|T4G:40 T400:6 T500:14 T550:16 T600:10 T1000:14 T1200:16
sm_75|NVIDIA TITAN {}|RTX:72
sm_75|Quadro {}|T1000:14 T2000:16
sm_75|Quadro RTX {}|3000:30 4000:36 5000:48 6000:72 8000:72
sm_75|NVIDIA GeForce GTX {}|1630:8 1650:14 1660:22
sm_75|NVIDIA GeForce RTX {}|2060:30 2070:36 2080:46
sm_80|NVIDIA {}|A100:108 A100X:108 A30:56 A30X:56 A800:108
sm_86|NVIDIA {}|A10:72 A10G:80 A10M A2:10 A16:10 A40:84
sm_86|NVIDIA RTX A{}|400:6 500:16 1000:18 2000:26 3000:32 4000:48 4500:56
sm_86|NVIDIA RTX A{}|5000:64 5500:80 6000:84
sm_86|NVIDIA GeForce RTX {}|2050:16 3050:20 3060:28 3070:46 3080:68 3090:82
sm_87|{}|Orin:16
sm_89|NVIDIA {}|L4:58 L2 L20:92 L40:142 L40S:142 L40G
sm_89|NVIDIA RTX {} Ada Generation|500:16 1000:20 2000:22 2000E:22 3000:36
sm_89|NVIDIA RTX {} Ada Generation|3500:40 4000:48 4500:60 5000:100 5880:110
sm_89|NVIDIA RTX {} Ada Generation|6000:142
sm_89|NVIDIA RTX {} SFF Ada Generation|4000:48
sm_89|NVIDIA GeForce RTX {}|4050:20 4060:24 4070:46 4080:76 4090:128 4090D:114
sm_90|NVIDIA {}|H100:132 H200:132 H20:78 H800:132 GH200:132
sm_100|NVIDIA {}|B200:148 B100 GB200:152
sm_103|NVIDIA {}|B300:148 GB300:152
sm_107|NVIDIA VR{}|200:212
sm_107|NVIDIA VR {}|NVL72:212
sm_110|NVIDIA {}|Thor:20
sm_120|NVIDIA RTX PRO {} Blackwell|6000:188 500:14 1000:20 2000:34 3000:46
sm_120|NVIDIA RTX PRO {} Blackwell|4000:70 4500:82 5000:110
sm_120|NVIDIA GeForce RTX {}|5050:20 5060:30 5070:48 5080:84 5090:170 5090D:170
sm_121|NVIDIA {}|GB10:48
sm_121|NVIDIA DGX {}|Spark:48
gfx906|AMD Instinct {}|MI50:60 MI60:64
gfx906|AMD Radeon {}|VII:60
gfx908|AMD Instinct {}|MI100:120
gfx90a|AMD Instinct {}|MI250:104 MI250X:110 MI210:104 MI200
gfx942|AMD Instinct {}|MI300X:304 MI300 MI300A:228 MI308X MI325X:304 MI325:304
gfx950|AMD Instinct {}|MI355X:256 MI355:256 MI350X:256 MI350:256
gfx1250|AMD Instinct {}|MI450
gfx1010|AMD Radeon RX {}|5700:36 5600:32
gfx1011|AMD Radeon PRO {}|V520:36
gfx1012|AMD Radeon RX {}|5500:22
gfx1030|AMD Radeon RX {}|6800:60 6900:80 6950:80
gfx1030|AMD Radeon PRO {}|W6800:60 V620:72
gfx1031|AMD Radeon RX {}|6700:36 6750:40
gfx1032|AMD Radeon RX {}|6600:28 6650:32
gfx1033|AMD Custom GPU {}|0405:8
gfx1034|AMD Radeon RX {}|6400:12 6500:16
gfx1035|AMD Radeon {}|680M:12
gfx1036|AMD Radeon {}|610M:2
gfx1100|AMD Radeon RX {}|7900:96
gfx1100|AMD Radeon PRO {}|W7800:70 W7900:96
gfx1101|AMD Radeon RX {}|7700:54 7800:60
gfx1101|AMD Radeon PRO {}|W7700:48 V710:54
gfx1102|AMD Radeon RX {}|7600:32
gfx1102|AMD Radeon PRO {}|W7500:28 W7600:32
gfx1103|AMD Radeon {}|780M:12 760M:8
gfx1150|AMD Radeon {}|890M:16 880M:12
gfx1151|AMD Radeon {}|8060S:40 8050S:32
gfx1152|AMD Radeon {}|860M:8
gfx1153|AMD Radeon {}|820M:2
gfx1200|AMD Radeon RX {}|9060:32
gfx1201|AMD Radeon RX {}|9070:56
gfx1201|AMD Radeon AI PRO {}|R9700:64"""

PRODUCTS: dict[str, str] = {}  # Device kind to architecture.
CORES: dict[str, int] = {}
STAND_INS: dict[str, str] = {}  # Architecture to device kind.
for _arch, _series, _models in (row.split("|") for row in _SERIES.split("\n")):
  for _model, _cores in re.findall(r"(\w+):?(\d*)", _models):
    PRODUCTS[_kind := _series.format(_model)] = _arch
    STAND_INS.setdefault(_arch, _kind)
    CORES |= {_kind: int(_cores)} if _cores else {}

# "Quadro" is no mere brand: a Quadro RTX 6000 is not an RTX 6000 Ada.
_BRANDS = (r"^(?:nvidia|geforce|tesla|grid|jetson|[adhm]gx|amd|instinct|radeon"
           r"|\(tm\)|\(r\)|[\W_])+")
# What may follow a model. Any other word could be a second device, or show
# that the model is there by accident, as in "a2-highgpu-1g".
_VARIANTS = (
    r"\dg\.\d+gb|\d+ ?(?:gi?b?|[abcq]\b)|(?<![a-z\d])\d{2,3}\b|hbm\w*|sxm\d?"
    r"|pci-?e|nvl(?:ink)?\d*|pg\d+|dgxs|fhhl|oam|mig|[vh]f|ls|3e|x\d\b|mega|ti"
    r"|super(?:chip)?|xtx?|gre|nano|nx|laptop|mobile|with|max.?q|design|server"
    r"|workstation|edition|active|gpu|graphics|accelerator|tensor ?core"
    r"|gen(?:eration)?|ampere|hopper|blackwell|ultra\b|[\W_]")


def parse_arch(text: str) -> str | None:
  """Reads "8.9", "SM 90a" or "gfx90a:xnack-" as an architecture's name."""
  text = re.sub(r"[\s_-]", "", text.lower())
  if match := re.fullmatch(r"(?:sm(\d+)\.?|(\d+)\.)(\d)[af]?", text):
    return f"sm_{match[1] or match[2]}{match[3]}"
  match = re.fullmatch(r"(gfx[\da-f]+)(?::(?:sramecc|xnack)\+?)*", text)
  return match[1] if match else None


def find_product(name: str) -> str | None:
  """Returns the key of PRODUCTS that `name` spells, if it spells just one."""
  text = re.sub(_BRANDS, "", name.lower()).replace("_", " ")
  text = re.sub(r"(?<=mi250x) ?/ ?mi250", "", text)  # The driver's name for it.
  for end in range(len(text), 0, -1):  # The longest first: "L40S", not "L40".
    product, rest = _spellings().get(_squash(text[:end])), text[end:]
    if product and not re.match(r"\d+(?!\d|gb)", rest):  # "A100" is no "A10".
      own = PRODUCTS[product].replace("_", " ?").replace("89", "89|ada")
      other_vendor = "nvidia" if product.startswith("AMD") else "amd"
      if other_vendor not in name.lower() and not re.sub(
          f"{own}|{_VARIANTS}", "", rest):
        return product
  return None


def core_count(name: str, arch: str | None) -> int | None:
  """The cores of the product in `name`, or else of its stand-in."""
  if arch == "sm_90" and re.search("(?i)h[18]00.*pci", name):
    return 114
  return CORES.get(find_product(name) or "") or CORES.get(
      STAND_INS.get(arch or "", ""))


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
    model = re.sub(f"{_BRANDS}| blackwell| generation", "", product.lower())
    # People drop the series, as in "4090" and "W7900", or put "PRO" last.
    for text in (model, re.sub("^(rtx|gtx|rx|pro|ai pro) ", "", model),
                 re.sub(r"^rtx pro (\d+)", r"rtx \1 pro", model)):
      spellings[_squash(text)] = product
  return spellings
