"""Walks from an exception to those behind it."""

CAUSE, CONTEXT, MEMBERS = "__cause__", "__context__", "exceptions"


def walk(error: BaseException | None, *links: str) -> list[BaseException]:
  """Lists `error`, and all that `links` lead to, the nearest first."""
  chain = [] if error is None else [error]
  for each in chain:
    behind = [getattr(each, link) for link in links if link != MEMBERS]
    if MEMBERS in links and isinstance(each, BaseExceptionGroup):
      behind += each.exceptions
    for other in behind:
      if other is not None and other not in chain:
        chain.append(other)
  return chain


def causes(error: BaseException | None) -> list[BaseException]:
  return walk(error, CAUSE)


def everything(error: BaseException | None) -> list[BaseException]:
  return walk(error, CAUSE, CONTEXT, MEMBERS)
