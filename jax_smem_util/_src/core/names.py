"""Reads the many spellings of a GPU's name: a model, and words after it."""

import collections
import dataclasses
import difflib
import functools
import re

from jax_smem_util._src.core import gpus

# "Quadro" is no mere brand: a Quadro RTX 6000 is not an RTX 6000 Ada.
_BRANDS = (r"^(?:nvidia|geforce|tesla|grid|jetson|[adhm]gx|amd|instinct|radeon"
           r"|\(tm\)|\(r\)|[\W_])+")
_SLICE = r"\dg\.\d+gb"
# Words that name another chip, with cores of its own.
# A letter that is joined to the model's number is one, as in "RX 7600M".
_CHIPS = (r"ti|super(?!chip)|laptop|mobile|max.?q|xt[xb]?|gre|nano|nx|embedded"
          r"|oem|le\b|v\d\b|^[bdehms]\b")
# Words that do so only for some models.
_BOARDS = r"pci-?e|nvl(?!ink|\d)"
_DETAILS = (
    r"\d+ ?(?:gi?b?(?![a-z])|gb|[abcq]\b)|(?<![a-z\d])\d{2,3}\b|hbm\w*|pg\d+"
    r"|dgxs|fhhl|oam|[vh]f|ls|3e|x\d\b|[al]c\b|lp\b|sff|server|workstation"
    r"|active|mxgpu|dual slot|50th anniversary")
_FILLERS = (
    r"sxm\d?|nvl(?:ink)?\d*|mig|mega|superchip|with|design|edition|gpu|graphics"
    r"|accelerator|tensor ?core|gen(?:eration)?|pascal|volta|turing|ampere"
    r"|hopper|blackwell|nvgpu|ultra\b|[\W_]")
# Any other word could be a second device, or show that the model is there by
# accident, as in "a2-highgpu-1g".
_WORD = f"({_SLICE}|{_CHIPS}|{_BOARDS}|{_DETAILS})|{_FILLERS}"
_END_OF_MODEL = (
    rf"[ -](?:{_CHIPS}|{_BOARDS}|sxm\d|\d+gb|blackwell|generation)\b")


@dataclasses.dataclass(frozen=True)
class Match:
  """The product that a name spells."""

  product: gpus.Product  # The nearest row of the table.
  is_same_chip: bool  # False for a variant that has no row.
  mig_slice: str | None  # Such as "1g.10gb".
  says_more: bool  # Whether the name has details that the row lacks.


def parse_arch(text: str) -> str | None:
  """Reads "8.9", "SM 90a" or "gfx90a:xnack-" as an architecture's name."""
  text = re.sub(r"[\s_-]", "", text.lower())
  if match := re.fullmatch(r"(?:sm(\d+)\.?|(\d+)\.)(\d)[af]?", text):
    return f"sm_{match[1] or match[2]}{match[3]}"
  match = re.fullmatch(r"(gfx[\da-f]+)(?::(?:sramecc|xnack)\+?)*", text)
  return match[1] if match else None


def find_product(name: str) -> Match | None:
  """Returns the product that `name` spells, if it spells just one."""
  text = _without_brand(name)
  text = re.sub(r"(?<=mi250x) ?/ ?mi250", "", text)  # The driver's name for it.
  # A virtual GPU's name for a MIG slice, as in "H100L-2-24C".
  text = re.sub(r"-(\d)-(\d+)c\b", r" \1g.\2gb", text)
  for end in range(len(text), 0, -1):  # The longest first: "L40S", not "L40".
    rows = _models().get(_squash(text[:end]))
    rest = text[end:]
    if not rows or re.match(r"\d+(?!\d|gb)", rest):  # "A100" is no "A10".
      continue
    own_arch = rows[0].arch.replace("_", " ?").replace("89", "89|ada")
    rest = re.sub(own_arch, "", rest)
    other_vendor = "nvidia" if rows[0].kind.startswith("AMD") else "amd"
    if other_vendor not in name.lower() and not re.sub(_WORD, "", rest):
      return _nearest(rows, _words(rest))
  return None


def near_names(name: str) -> list[str]:
  """Returns the known products and architectures that look most like `name`."""
  known = {model: rows[0].kind for model, rows in _models().items()}
  known |= {_squash(arch): arch for arch in gpus.SPECS}
  text = _squash(_without_brand(name))
  close = difflib.get_close_matches(text, known, n=8, cutoff=0.4)
  return list(dict.fromkeys(known[key] for key in close))[:5]


def _nearest(rows: list[gpus.Product], words: set[str]) -> Match:
  """Picks among the rows of one model, by the words after it."""
  slices = _only(_SLICE, words)
  mig_slice = min(slices, default=None)
  words = words - slices
  boards = {word for row in rows for word in _only(_BOARDS, _words_of(row))}

  def differences(row: gpus.Product) -> set[str]:
    others = words ^ _words_of(row)
    return _only(_CHIPS, others) | (others & boards)

  def distance(row: gpus.Product) -> tuple[int, int, bool]:
    shared = words & _words_of(row)
    return len(differences(row)), -len(shared), mig_slice not in row.mig

  best = min(rows, key=distance)
  # A model that is sold in one form is that form, even if it goes unsaid.
  is_only_form = len(rows) == 1 and not _only(_CHIPS, words)
  return Match(best, is_only_form or not differences(best), mig_slice,
               says_more=not words <= _words_of(best))


def _only(pattern: str, words: set[str]) -> set[str]:
  return {word for word in words if re.fullmatch(pattern, word)}


def _words(text: str) -> set[str]:
  """Returns the words in `text` that tell variants apart, spelled one way."""
  words = set()
  for word in filter(None, re.findall(_WORD, text)):
    word = re.sub(r"[ -]", "", word).replace("mobile", "laptop")
    words.add(re.sub(r"^(\d+)gi?b?$", r"\1gb", word))
  return words


def _words_of(row: gpus.Product) -> set[str]:
  text = f"{row.kind} {row.driver or ''}".lower()
  return _words(" ".join(re.findall(rf"\b(?:{_WORD})\b", text)))


def _without_brand(name: str) -> str:
  return re.sub(_BRANDS, "", name.lower()).replace("_", " ")


def _squash(text: str) -> str:
  return re.sub(r"[\W_]", "", text)


@functools.cache
def _models() -> dict[str, list[gpus.Product]]:
  """Maps each spelling of a model to its rows."""
  models = collections.defaultdict(list)
  for product in (*gpus.PRODUCTS, *gpus.TOO_OLD):
    model = re.split(_END_OF_MODEL, _without_brand(product.kind))[0]
    spellings = (
        model,
        re.sub("^(rtx|gtx|rx|pro|ai pro) ", "", model),  # "4090", "W7900".
        re.sub(r"^rtx pro (\d+)", r"rtx \1 pro", model),
        re.sub(r"^rtx (?=\d{4}$)", "gtx ", model),  # An old habit.
        re.sub("^quadro (?=p)", "", model))
    for spelling in set(map(_squash, spellings)):
      models[spelling].append(product)
  for nickname, model in gpus.NICKNAMES.items():
    models[_squash(nickname.lower())] = models[model.lower()]
  return dict(models)
