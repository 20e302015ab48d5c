"""The table of GPUs: each architecture's limits, and the products."""

from collections.abc import Mapping
import dataclasses
import re

Dim3 = tuple[int, int, int]
_KIB = 1024


@dataclasses.dataclass(frozen=True)
class Spec:
  """The limits that an architecture puts on a launch."""

  smem: int  # Bytes for one block.
  warp_size: int = 32  # Or the threads in one of AMD's waves.
  threads: int = 1024  # In a block.
  block: Dim3 = (1024, 1024, 64)  # Threads along each axis.
  grid: Dim3 = (2**31 - 1, 65535, 65535)  # Blocks along each axis.
  grid_threads: int | None = None  # In a whole grid, along one axis.
  cluster: int = 1  # Blocks.
  large_cluster: int = 1  # For a kernel that opts in to more.
  registers: int = 65536  # In a block.
  known_cluster: int = 8  # The largest cluster that is known to launch.
  known_grid_side: int = 65535  # The grid's y and z, as far as is known.
  arch: str = ""  # From here on, they are filled in for a device.
  has_multicast: bool = False
  is_multicast_known: bool = True  # It may depend on the system.


def _amd(smem: int, warp_size: int = 32, cluster: int = 1) -> Spec:
  # HIP launches any such grid, though newer releases report a lower limit.
  blocks = 2**31 - 1
  return Spec(smem, warp_size, block=(1024, 1024, 1024),
              grid=(blocks, blocks, blocks), grid_threads=2**32 - 1,
              cluster=cluster, large_cluster=cluster)


_RADEONS = ("gfx1010", "gfx1011", "gfx1012", "gfx1030", "gfx1031", "gfx1032",
            "gfx1033", "gfx1034", "gfx1035", "gfx1036", "gfx1100", "gfx1101",
            "gfx1102", "gfx1103", "gfx1150", "gfx1151", "gfx1152", "gfx1153",
            "gfx1170", "gfx1171", "gfx1200", "gfx1201")
SPECS: dict[str, Spec] = {
    "sm_70": Spec(96 * _KIB),
    "sm_72": Spec(96 * _KIB),
    "sm_75": Spec(64 * _KIB),
    "sm_80": Spec(163 * _KIB),
    "sm_86": Spec(99 * _KIB),
    "sm_87": Spec(163 * _KIB),
    "sm_88": Spec(99 * _KIB),
    "sm_89": Spec(99 * _KIB),
    "sm_90": Spec(227 * _KIB, cluster=8, large_cluster=16),
    "sm_100": Spec(227 * _KIB, cluster=8, large_cluster=16),
    "sm_103": Spec(227 * _KIB, cluster=8, large_cluster=16),
    "sm_107": Spec(227 * _KIB, cluster=8, large_cluster=16),
    "sm_110": Spec(227 * _KIB, cluster=8, large_cluster=8),
    "sm_120": Spec(99 * _KIB, cluster=8, large_cluster=16),
    "sm_121": Spec(99 * _KIB, cluster=8, large_cluster=12),
    "gfx906": _amd(64 * _KIB, warp_size=64),
    "gfx908": _amd(64 * _KIB, warp_size=64),
    "gfx90a": _amd(64 * _KIB, warp_size=64),
    "gfx942": _amd(64 * _KIB, warp_size=64),
    "gfx950": _amd(160 * _KIB, warp_size=64),
    "gfx1250": _amd(320 * _KIB, cluster=16),
    "gfx1251": _amd(320 * _KIB, cluster=16),
    **dict.fromkeys(_RADEONS, _amd(64 * _KIB)),
}
# A cluster of over 8 needs enough cores side by side, so it is up to the
# product. These are in NVIDIA's tuning guides or JAX's tests, or were tried.
KNOWN_LARGE_CLUSTERS = re.compile(r"\b(H100|H200|B200|GB10)\b(?!.*MIG)")


def capability(arch: str | None) -> int:
  """Returns 89 for sm_89, and 0 for what is not NVIDIA's."""
  return int(arch[3:]) if arch and arch.startswith("sm_") else 0


def is_radeon(arch: str | None) -> bool:
  return re.fullmatch(r"gfx(10|11|120)\w+", arch or "") is not None


def has_multicast(kind: str, arch: str | None) -> bool:
  """Whether a GPU has multicast.

  That takes NVSwitch, which no plug-in card and no MIG slice has.
  """
  is_on_its_own = re.search(r"(?i)PCI-?e|NVL$|H100L|MIG|-\d-\d+C", kind)
  return arch in ("sm_90", "sm_100", "sm_103", "sm_107") and not is_on_its_own


@dataclasses.dataclass(frozen=True)
class Product:
  """A GPU that can be bought."""

  kind: str
  arch: str  # A key of SPECS, unless it is too old to have one.
  cores: int | None = None  # JAX's `core_count`, if that is published.
  driver: str | None = None  # The name that its driver reports, if not `kind`.
  are_cores_sure: bool = True  # False if reports disagree.
  # The cores of each of its MIG slices.
  mig: Mapping[str, int] = dataclasses.field(default_factory=dict)

  @property
  def driver_kind(self) -> str:
    return self.driver or self.kind


_A100_40_MIG = {"1g.5gb": 14, "1g.10gb": 14, "2g.10gb": 28, "3g.20gb": 42,
                "4g.20gb": 56, "7g.40gb": 98}
_A100_80_MIG = {"1g.10gb": 14, "1g.20gb": 14, "2g.20gb": 28, "3g.40gb": 42,
                "4g.40gb": 56, "7g.80gb": 98}
_A30_MIG = {"1g.6gb": 14, "2g.12gb": 28, "4g.24gb": 56}
_H100_MIG = {"1g.10gb": 16, "1g.20gb": 26, "2g.20gb": 32, "3g.40gb": 60,
             "4g.40gb": 64, "7g.80gb": 132}
_H100_PCIE_MIG = {"1g.10gb": 14, "2g.20gb": 30, "3g.40gb": 46, "4g.40gb": 62,
                  "7g.80gb": 114}
_H200_MIG = {"1g.18gb": 16, "1g.35gb": 26, "2g.35gb": 32, "3g.71gb": 60,
             "4g.71gb": 64, "7g.141gb": 132}
_B200_MIG = {"1g.23gb": 18, "1g.45gb": 30, "2g.45gb": 36, "3g.90gb": 70,
             "4g.90gb": 72, "7g.180gb": 148}

# Models whose cores we do not know, and whose names lead to no other row of the
# same architecture. Their chips are known from their PCI ids.
_OTHERS = {
    "sm_75": ("NVIDIA GeForce MX450", "NVIDIA GeForce MX550", "NVIDIA CMP 30HX",
              "NVIDIA CMP 40HX", "NVIDIA CMP 50HX", "NVIDIA DGX Display",
              "Matrox D-Series D2450", "Matrox D-Series D2480"),
    "sm_80": ("NVIDIA AX800", "NVIDIA CMP 170HX", "NVIDIA PG506",
              "NVIDIA PG509"),
    "sm_86": ("NVIDIA GeForce MX570", "NVIDIA GeForce MX570 A",
              "NVIDIA CMP 70HX", "NVIDIA CMP 90HX"),
    "sm_89": ("NVIDIA GeForce RTX 3050 A Laptop GPU",),
    "sm_100": ("NVIDIA DRIVE P2021",),
    "sm_120": ("NVIDIA RTX 6000D",),
    "gfx1011": ("AMD Radeon Pro 5600M", "AMD Radeon Pro V540"),
    "gfx1012": ("AMD Radeon RX 5300",),
    "gfx1031": ("AMD Radeon RX 6800M", "AMD Radeon RX 6850M"),
    "gfx1032": ("AMD Radeon RX 6700S", "AMD Radeon RX 6800S"),
    "gfx1034": ("AMD Radeon RX 6300", "AMD Radeon RX 6450M",
                "AMD Radeon RX 6550M", "AMD Radeon RX 6550S",
                "AMD Radeon PRO W6300", "AMD Radeon PRO W6500M"),
    "gfx1102": ("AMD Radeon RX 7300", "AMD Radeon RX 7400",
                "AMD Radeon RX 7650 GRE", "AMD Radeon RX 7700S",
                "AMD Radeon PRO W7400"),
    "gfx1151": ("AMD Radeon 8040S",),
}

# An architecture's first product stands for it, and a model's first row is
# the one that its short name means. Radeon's cores are pairs of compute units.
PRODUCTS: tuple[Product, ...] = (
    Product("Tesla V100", "sm_70", cores=80),
    Product("Tesla V100S", "sm_70", cores=80),
    Product("Quadro GV100", "sm_70", cores=80),
    Product("NVIDIA TITAN V", "sm_70", cores=80),
    Product("Xavier", "sm_72", cores=8),
    Product("Xavier NX", "sm_72", cores=6, driver="Xavier"),
    Product("Tesla T4", "sm_75", cores=40),
    Product("NVIDIA T4G", "sm_75", cores=40),
    Product("NVIDIA T400", "sm_75", cores=6),
    Product("NVIDIA T500", "sm_75", cores=14),
    Product("NVIDIA T550", "sm_75", cores=16),
    Product("NVIDIA T600", "sm_75", cores=10),
    Product("NVIDIA T1000", "sm_75", cores=14),
    Product("NVIDIA T1200", "sm_75", cores=16),
    Product("NVIDIA TITAN RTX", "sm_75", cores=72),
    Product("Quadro T1000", "sm_75", cores=14),
    Product("Quadro T2000", "sm_75", cores=16),
    Product("Quadro RTX 3000", "sm_75", cores=30),
    Product("Quadro RTX 4000", "sm_75", cores=36),
    Product("Quadro RTX 5000", "sm_75", cores=48),
    Product("Quadro RTX 6000", "sm_75", cores=72),
    Product("Quadro RTX 8000", "sm_75", cores=72),
    Product("NVIDIA GeForce GTX 1630", "sm_75", cores=8),
    Product("NVIDIA GeForce GTX 1650", "sm_75", cores=14),
    Product("NVIDIA GeForce GTX 1650 SUPER", "sm_75", cores=20),
    Product("NVIDIA GeForce GTX 1650 Ti", "sm_75", cores=16),
    Product("NVIDIA GeForce GTX 1660", "sm_75", cores=22),
    Product("NVIDIA GeForce GTX 1660 SUPER", "sm_75", cores=22),
    Product("NVIDIA GeForce GTX 1660 Ti", "sm_75", cores=24),
    Product("NVIDIA GeForce RTX 2060", "sm_75", cores=30),
    Product("NVIDIA GeForce RTX 2060 12GB", "sm_75", cores=34,
            driver="NVIDIA GeForce RTX 2060"),
    Product("NVIDIA GeForce RTX 2060 SUPER", "sm_75", cores=34),
    Product("NVIDIA GeForce RTX 2070", "sm_75", cores=36),
    Product("NVIDIA GeForce RTX 2070 SUPER", "sm_75", cores=40),
    Product("NVIDIA GeForce RTX 2080", "sm_75", cores=46),
    Product("NVIDIA GeForce RTX 2080 SUPER", "sm_75", cores=48),
    Product("NVIDIA GeForce RTX 2080 Ti", "sm_75", cores=68),
    Product("NVIDIA A100", "sm_80", cores=108, driver="NVIDIA A100-SXM4-40GB",
            mig=_A100_40_MIG),
    Product("NVIDIA A100-SXM4-80GB", "sm_80", cores=108, mig=_A100_80_MIG),
    Product("NVIDIA A100-PCIE-40GB", "sm_80", cores=108, mig=_A100_40_MIG),
    Product("NVIDIA A100 80GB PCIe", "sm_80", cores=108, mig=_A100_80_MIG),
    Product("NVIDIA A100X", "sm_80", cores=108),
    Product("NVIDIA A30", "sm_80", cores=56, mig=_A30_MIG),
    Product("NVIDIA A30X", "sm_80", cores=56),
    Product("NVIDIA A800", "sm_80", cores=108, driver="NVIDIA A800-SXM4-80GB",
            mig=_A100_80_MIG),
    Product("NVIDIA A800 80GB PCIe", "sm_80", cores=108, mig=_A100_80_MIG),
    Product("NVIDIA A10", "sm_86", cores=72),
    Product("NVIDIA A10G", "sm_86", cores=80),
    Product("NVIDIA A10M", "sm_86"),
    Product("NVIDIA A2", "sm_86", cores=10),
    Product("NVIDIA A16", "sm_86", cores=10),
    Product("NVIDIA A40", "sm_86", cores=84),
    Product("NVIDIA RTX A400", "sm_86", cores=6),
    Product("NVIDIA RTX A500", "sm_86", cores=16,
            driver="NVIDIA RTX A500 Laptop GPU"),
    Product("NVIDIA RTX A1000", "sm_86", cores=18),
    Product("NVIDIA RTX A1000 Laptop GPU", "sm_86", cores=16),
    Product("NVIDIA RTX A2000", "sm_86", cores=26),
    Product("NVIDIA RTX A2000 Laptop GPU", "sm_86", cores=20),
    Product("NVIDIA RTX A3000", "sm_86", cores=32,
            driver="NVIDIA RTX A3000 Laptop GPU"),
    Product("NVIDIA RTX A4000", "sm_86", cores=48),
    Product("NVIDIA RTX A4000 Laptop GPU", "sm_86", cores=40),
    Product("NVIDIA RTX A4500", "sm_86", cores=56),
    Product("NVIDIA RTX A4500 Laptop GPU", "sm_86", cores=46),
    Product("NVIDIA RTX A5000", "sm_86", cores=64),
    Product("NVIDIA RTX A5000 Laptop GPU", "sm_86", cores=48),
    Product("NVIDIA RTX A5500", "sm_86", cores=80),
    Product("NVIDIA RTX A5500 Laptop GPU", "sm_86", cores=58),
    Product("NVIDIA RTX A6000", "sm_86", cores=84),
    Product("NVIDIA GeForce RTX 2050", "sm_86", cores=16),
    Product("NVIDIA GeForce RTX 3050", "sm_86", cores=20),
    Product("NVIDIA GeForce RTX 3050 6GB", "sm_86", cores=18,
            driver="NVIDIA GeForce RTX 3050"),
    Product("NVIDIA GeForce RTX 3050 Laptop GPU", "sm_86", cores=16,
            are_cores_sure=False),
    Product("NVIDIA GeForce RTX 3050 4GB Laptop GPU", "sm_86", cores=20,
            are_cores_sure=False),
    Product("NVIDIA GeForce RTX 3050 6GB Laptop GPU", "sm_86", cores=20),
    Product("NVIDIA GeForce RTX 3050 Ti Laptop GPU", "sm_86", cores=20),
    Product("NVIDIA GeForce RTX 3060", "sm_86", cores=28),
    Product("NVIDIA GeForce RTX 3060 Laptop GPU", "sm_86", cores=30),
    Product("NVIDIA GeForce RTX 3060 Ti", "sm_86", cores=38),
    Product("NVIDIA GeForce RTX 3070", "sm_86", cores=46),
    Product("NVIDIA GeForce RTX 3070 Laptop GPU", "sm_86", cores=40),
    Product("NVIDIA GeForce RTX 3070 Ti", "sm_86", cores=48),
    Product("NVIDIA GeForce RTX 3070 Ti Laptop GPU", "sm_86", cores=46),
    Product("NVIDIA GeForce RTX 3080", "sm_86", cores=68),
    Product("NVIDIA GeForce RTX 3080 12GB", "sm_86", cores=70,
            driver="NVIDIA GeForce RTX 3080"),
    Product("NVIDIA GeForce RTX 3080 Laptop GPU", "sm_86", cores=48),
    Product("NVIDIA GeForce RTX 3080 Ti", "sm_86", cores=80),
    Product("NVIDIA GeForce RTX 3080 Ti Laptop GPU", "sm_86", cores=58),
    Product("NVIDIA GeForce RTX 3090", "sm_86", cores=82),
    Product("NVIDIA GeForce RTX 3090 Ti", "sm_86", cores=84),
    Product("Orin", "sm_87", cores=16),
    Product("Orin NX", "sm_87", cores=8, driver="Orin"),
    Product("Orin Nano", "sm_87", cores=8, driver="Orin"),
    Product("NVIDIA L4", "sm_89", cores=58),
    Product("NVIDIA L2", "sm_89"),
    Product("NVIDIA L20", "sm_89", cores=92),
    Product("NVIDIA L40", "sm_89", cores=142),
    Product("NVIDIA L40S", "sm_89", cores=142),
    Product("NVIDIA L40G", "sm_89"),
    Product("NVIDIA RTX 500 Ada Generation", "sm_89", cores=16,
            driver="NVIDIA RTX 500 Ada Generation Laptop GPU"),
    Product("NVIDIA RTX 1000 Ada Generation", "sm_89", cores=20,
            driver="NVIDIA RTX 1000 Ada Generation Laptop GPU"),
    Product("NVIDIA RTX 2000 Ada Generation", "sm_89", cores=22),
    Product("NVIDIA RTX 2000 Ada Generation Laptop GPU", "sm_89", cores=24),
    Product("NVIDIA RTX 2000E Ada Generation", "sm_89", cores=22),
    Product("NVIDIA RTX 3000 Ada Generation", "sm_89", cores=36,
            driver="NVIDIA RTX 3000 Ada Generation Laptop GPU"),
    Product("NVIDIA RTX 3500 Ada Generation", "sm_89", cores=40,
            driver="NVIDIA RTX 3500 Ada Generation Laptop GPU"),
    Product("NVIDIA RTX 4000 Ada Generation", "sm_89", cores=48),
    Product("NVIDIA RTX 4000 Ada Generation Laptop GPU", "sm_89", cores=58),
    Product("NVIDIA RTX 4000 SFF Ada Generation", "sm_89", cores=48),
    Product("NVIDIA RTX 4500 Ada Generation", "sm_89", cores=60),
    Product("NVIDIA RTX 5000 Ada Generation", "sm_89", cores=100),
    Product("NVIDIA RTX 5000 Ada Generation Laptop GPU", "sm_89", cores=76),
    Product("NVIDIA RTX 5880 Ada Generation", "sm_89", cores=110),
    Product("NVIDIA RTX 6000 Ada Generation", "sm_89", cores=142),
    Product("NVIDIA GeForce RTX 4050", "sm_89", cores=20,
            driver="NVIDIA GeForce RTX 4050 Laptop GPU"),
    Product("NVIDIA GeForce RTX 4060", "sm_89", cores=24),
    Product("NVIDIA GeForce RTX 4060 Laptop GPU", "sm_89", cores=24),
    Product("NVIDIA GeForce RTX 4060 Ti", "sm_89", cores=34),
    Product("NVIDIA GeForce RTX 4070", "sm_89", cores=46),
    Product("NVIDIA GeForce RTX 4070 Laptop GPU", "sm_89", cores=36),
    Product("NVIDIA GeForce RTX 4070 SUPER", "sm_89", cores=56),
    Product("NVIDIA GeForce RTX 4070 Ti", "sm_89", cores=60),
    Product("NVIDIA GeForce RTX 4070 Ti SUPER", "sm_89", cores=66),
    Product("NVIDIA GeForce RTX 4080", "sm_89", cores=76),
    Product("NVIDIA GeForce RTX 4080 Laptop GPU", "sm_89", cores=58),
    Product("NVIDIA GeForce RTX 4080 SUPER", "sm_89", cores=80),
    Product("NVIDIA GeForce RTX 4090", "sm_89", cores=128),
    Product("NVIDIA GeForce RTX 4090 Laptop GPU", "sm_89", cores=76),
    Product("NVIDIA GeForce RTX 4090D", "sm_89", cores=114,
            driver="NVIDIA GeForce RTX 4090 D"),
    Product("NVIDIA H100", "sm_90", cores=132, driver="NVIDIA H100 80GB HBM3",
            mig=_H100_MIG),
    Product("NVIDIA H100 PCIe", "sm_90", cores=114, mig=_H100_PCIE_MIG),
    Product("NVIDIA H100 NVL", "sm_90", cores=132),
    Product("NVIDIA H100L", "sm_90", cores=132, driver="NVIDIA H100L-94C"),
    Product("NVIDIA H100XM", "sm_90", cores=132, driver="NVIDIA H100XM-80C",
            mig=_H100_MIG),
    Product("NVIDIA H200", "sm_90", cores=132, mig=_H200_MIG),
    Product("NVIDIA H200 NVL", "sm_90", cores=132),
    Product("NVIDIA H20", "sm_90", cores=78),
    Product("NVIDIA L20X", "sm_90", cores=132),
    Product("NVIDIA H800", "sm_90", cores=132),
    Product("NVIDIA H800 PCIe", "sm_90", cores=114),
    Product("NVIDIA GH200", "sm_90", cores=132, driver="NVIDIA GH200 480GB"),
    Product("NVIDIA B200", "sm_100", cores=148, mig=_B200_MIG),
    Product("NVIDIA B100", "sm_100"),
    Product("NVIDIA GB200", "sm_100", cores=152),
    Product("NVIDIA B300", "sm_103", cores=148, driver="NVIDIA B300 SXM6 AC"),
    Product("NVIDIA GB300", "sm_103", cores=152),
    Product("NVIDIA VR200", "sm_107", cores=212),
    Product("NVIDIA VR NVL72", "sm_107", cores=212),
    Product("NVIDIA Thor", "sm_110", cores=20),
    Product("NVIDIA Jetson T5000", "sm_110", cores=20, driver="NVIDIA Thor"),
    Product("NVIDIA RTX PRO 6000 Blackwell", "sm_120", cores=188),
    Product("NVIDIA RTX PRO 6000 Blackwell Server Edition", "sm_120",
            cores=188),
    Product("NVIDIA RTX PRO 6000 Blackwell Workstation Edition", "sm_120",
            cores=188),
    Product("NVIDIA RTX PRO 6000 Blackwell Max-Q Workstation Edition", "sm_120",
            cores=188),
    Product("NVIDIA RTX PRO 500 Blackwell", "sm_120", cores=14,
            driver="NVIDIA RTX PRO 500 Blackwell Generation Laptop GPU"),
    Product("NVIDIA RTX PRO 1000 Blackwell", "sm_120", cores=20,
            driver="NVIDIA RTX PRO 1000 Blackwell Generation Laptop GPU"),
    Product("NVIDIA RTX PRO 2000 Blackwell", "sm_120", cores=34),
    Product("NVIDIA RTX PRO 2000 Blackwell Generation Laptop GPU", "sm_120",
            cores=26),
    Product("NVIDIA RTX PRO 3000 Blackwell", "sm_120", cores=46,
            driver="NVIDIA RTX PRO 3000 Blackwell Generation Laptop GPU"),
    Product("NVIDIA RTX PRO 4000 Blackwell", "sm_120", cores=70),
    Product("NVIDIA RTX PRO 4000 Blackwell Generation Laptop GPU", "sm_120",
            cores=60),
    Product("NVIDIA RTX PRO 4500 Blackwell", "sm_120", cores=82),
    Product("NVIDIA RTX PRO 5000 Blackwell", "sm_120", cores=110),
    Product("NVIDIA RTX PRO 5000 Blackwell Generation Laptop GPU", "sm_120",
            cores=82),
    Product("NVIDIA GeForce RTX 5050", "sm_120", cores=20),
    Product("NVIDIA GeForce RTX 5050 Laptop GPU", "sm_120", cores=20),
    Product("NVIDIA GeForce RTX 5060", "sm_120", cores=30),
    Product("NVIDIA GeForce RTX 5060 Laptop GPU", "sm_120", cores=26),
    Product("NVIDIA GeForce RTX 5060 Ti", "sm_120", cores=36),
    Product("NVIDIA GeForce RTX 5070", "sm_120", cores=48),
    Product("NVIDIA GeForce RTX 5070 Laptop GPU", "sm_120", cores=36),
    Product("NVIDIA GeForce RTX 5070 Ti", "sm_120", cores=70),
    Product("NVIDIA GeForce RTX 5070 Ti Laptop GPU", "sm_120", cores=46),
    Product("NVIDIA GeForce RTX 5080", "sm_120", cores=84),
    Product("NVIDIA GeForce RTX 5080 Laptop GPU", "sm_120", cores=60),
    Product("NVIDIA GeForce RTX 5090", "sm_120", cores=170),
    Product("NVIDIA GeForce RTX 5090 Laptop GPU", "sm_120", cores=82),
    Product("NVIDIA GeForce RTX 5090D", "sm_120", cores=170,
            driver="NVIDIA GeForce RTX 5090 D"),
    Product("NVIDIA GB10", "sm_121", cores=48),
    Product("NVIDIA DGX Spark", "sm_121", cores=48, driver="NVIDIA GB10"),
    Product("AMD Instinct MI50", "gfx906", cores=60),
    Product("AMD Instinct MI60", "gfx906", cores=64),
    Product("AMD Radeon VII", "gfx906", cores=60),
    Product("AMD Instinct MI100", "gfx908", cores=120),
    Product("AMD Instinct MI250", "gfx90a", cores=104),
    Product("AMD Instinct MI250X", "gfx90a", cores=110),
    Product("AMD Instinct MI210", "gfx90a", cores=104),
    Product("AMD Instinct MI200", "gfx90a"),
    Product("AMD Instinct MI300X", "gfx942", cores=304),
    Product("AMD Instinct MI300", "gfx942"),
    Product("AMD Instinct MI300A", "gfx942", cores=228),
    Product("AMD Instinct MI308X", "gfx942"),
    Product("AMD Instinct MI325X", "gfx942", cores=304),
    Product("AMD Instinct MI325", "gfx942", cores=304,
            driver="AMD Instinct MI325X"),
    Product("AMD Instinct MI355X", "gfx950", cores=256),
    Product("AMD Instinct MI355", "gfx950", cores=256,
            driver="AMD Instinct MI355X"),
    Product("AMD Instinct MI350X", "gfx950", cores=256),
    Product("AMD Instinct MI350", "gfx950", cores=256,
            driver="AMD Instinct MI350X"),
    Product("AMD Instinct MI350P", "gfx950"),
    Product("AMD Instinct MI450", "gfx1250"),
    Product("AMD Instinct MI455X", "gfx1250"),
    Product("AMD Radeon RX 5700", "gfx1010", cores=18),
    Product("AMD Radeon RX 5700 XT", "gfx1010", cores=20),
    Product("AMD Radeon RX 5600", "gfx1010", cores=16),
    Product("AMD Radeon RX 5600 XT", "gfx1010", cores=18),
    Product("AMD Radeon PRO W5700", "gfx1010", cores=18),
    Product("AMD Radeon PRO V520", "gfx1011", cores=18),
    Product("AMD Radeon RX 5500", "gfx1012", cores=11),
    Product("AMD Radeon RX 5500 XT", "gfx1012", cores=11),
    Product("AMD Radeon PRO W5500", "gfx1012", cores=11),
    Product("AMD Radeon RX 6800", "gfx1030", cores=30),
    Product("AMD Radeon RX 6800 XT", "gfx1030", cores=36),
    Product("AMD Radeon RX 6900", "gfx1030", cores=40,
            driver="AMD Radeon RX 6900 XT"),
    Product("AMD Radeon RX 6950", "gfx1030", cores=40,
            driver="AMD Radeon RX 6950 XT"),
    Product("AMD Radeon PRO W6800", "gfx1030", cores=30),
    Product("AMD Radeon PRO V620", "gfx1030", cores=36),
    Product("AMD Radeon RX 6700", "gfx1031", cores=18),
    Product("AMD Radeon RX 6700 XT", "gfx1031", cores=20),
    Product("AMD Radeon RX 6750", "gfx1031", cores=20,
            driver="AMD Radeon RX 6750 XT"),
    Product("AMD Radeon RX 6750 GRE 12GB", "gfx1031", cores=20),
    Product("AMD Radeon RX 6600", "gfx1032", cores=14),
    Product("AMD Radeon RX 6600 XT", "gfx1032", cores=16),
    Product("AMD Radeon RX 6650", "gfx1032", cores=16,
            driver="AMD Radeon RX 6650 XT"),
    Product("AMD Radeon RX 6750 GRE 10GB", "gfx1032", cores=18),
    Product("AMD Radeon PRO W6600", "gfx1032", cores=14),
    Product("AMD Custom GPU 0405", "gfx1033", cores=4),
    Product("AMD Radeon RX 6400", "gfx1034", cores=6),
    Product("AMD Radeon RX 6500", "gfx1034", cores=8,
            driver="AMD Radeon RX 6500 XT"),
    Product("AMD Radeon PRO W6400", "gfx1034", cores=6),
    Product("AMD Radeon 680M", "gfx1035", cores=6),
    Product("AMD Radeon 660M", "gfx1035", cores=3),
    Product("AMD Radeon 610M", "gfx1036", cores=1),
    Product("AMD Radeon RX 7900", "gfx1100", cores=48,
            driver="AMD Radeon RX 7900 XTX"),
    Product("AMD Radeon RX 7900 XT", "gfx1100", cores=42),
    Product("AMD Radeon RX 7900 GRE", "gfx1100", cores=40),
    Product("AMD Radeon PRO W7800", "gfx1100", cores=35),
    Product("AMD Radeon PRO W7900", "gfx1100", cores=48),
    Product("AMD Radeon RX 7700", "gfx1101", cores=27,
            driver="AMD Radeon RX 7700 XT"),
    Product("AMD Radeon RX 7800", "gfx1101", cores=30,
            driver="AMD Radeon RX 7800 XT"),
    Product("AMD Radeon PRO W7700", "gfx1101", cores=24),
    Product("AMD Radeon PRO V710", "gfx1101", cores=27),
    Product("AMD Radeon RX 7600", "gfx1102", cores=16),
    Product("AMD Radeon RX 7600 XT", "gfx1102", cores=16),
    Product("AMD Radeon PRO W7500", "gfx1102", cores=14),
    Product("AMD Radeon PRO W7600", "gfx1102", cores=16),
    Product("AMD Radeon 780M", "gfx1103", cores=6),
    Product("AMD Radeon 760M", "gfx1103", cores=4),
    Product("AMD Radeon 740M", "gfx1103", cores=2),
    Product("AMD Radeon 890M", "gfx1150", cores=8),
    Product("AMD Radeon 880M", "gfx1150", cores=6),
    Product("AMD Radeon 8060S", "gfx1151", cores=20),
    Product("AMD Radeon 8050S", "gfx1151", cores=16),
    Product("AMD Radeon 860M", "gfx1152", cores=4),
    Product("AMD Radeon 840M", "gfx1152", cores=2),
    Product("AMD Radeon 820M", "gfx1153", cores=1),
    Product("AMD Radeon RX 9060", "gfx1200", cores=14),
    Product("AMD Radeon RX 9060 XT", "gfx1200", cores=16),
    Product("AMD Radeon RX 9070", "gfx1201", cores=28),
    Product("AMD Radeon RX 9070 XT", "gfx1201", cores=32),
    Product("AMD Radeon RX 9070 GRE", "gfx1201", cores=24),
    Product("AMD Radeon AI PRO R9700", "gfx1201", cores=32),
    *(Product(kind, arch) for arch, kinds in _OTHERS.items() for kind in kinds),
)

# No back end of Pallas compiles for these.
_TOO_OLD = {
    "sm_35": ("Tesla K20", "Tesla K40"),
    "sm_37": ("Tesla K80",),
    "sm_52": ("Tesla M40", "Tesla M60", "GeForce GTX 950", "GeForce GTX 960",
              "GeForce GTX 970", "GeForce GTX 980"),
    "sm_60": ("Tesla P100",),
    "sm_61": ("Tesla P4", "Tesla P40", "Quadro P1000", "Quadro P2000",
              "Quadro P4000", "Quadro P5000", "Quadro P6000", "TITAN X",
              "TITAN Xp", "GeForce GTX 1050", "GeForce GTX 1060",
              "GeForce GTX 1070", "GeForce GTX 1080"),
    "gfx803": ("AMD Radeon RX 570", "AMD Radeon RX 580", "AMD Radeon RX 590"),
    "gfx900": ("AMD Instinct MI25",),
}
TOO_OLD = [Product(kind, arch) for arch in _TOO_OLD for kind in _TOO_OLD[arch]]

# Other names for a model.
NICKNAMES = {"Rubin": "VR200", "Vera Rubin": "VR200", "R200": "VR200"}


# Architectures with no product of a known name, each with its nearest kin.
_KIN = {"sm_88": "sm_86", "gfx1170": "gfx1150", "gfx1171": "gfx1150",
        "gfx1251": "gfx1250"}


def stand_in(arch: str | None) -> Product | None:
  """Returns the product that stands for an architecture, if it is known."""
  if arch in _KIN and (kin := stand_in(_KIN[arch])):
    return Product(arch, arch, kin.cores)
  return next((product for product in PRODUCTS if product.arch == arch), None)
