"""Walks from an exception to those behind it."""

CAUSE, CONTEXT, MEMBERS = "__cause__", "__context__", "exceptions"


def walk(error: BaseException | None, *links: str) -> list[BaseException]:
  """Lists `error`, and all that `links` lead to, the nearest first."""
  chain = [] if error is None else [error]
  for current in chain:
    behind = [getattr(current, link) for link in links if link != MEMBERS]
    if MEMBERS in links and isinstance(current, BaseExceptionGroup):
      behind += current.exceptions
    for other in behind:
      if other is not None and other not in chain:
        chain.append(other)
  return chain


def causes(error: BaseException | None) -> list[BaseException]:
  """Lists `error`, and each error that it was raised `from`."""
  return walk(error, CAUSE)


def everything(error: BaseException | None) -> list[BaseException]:
  """Lists `error`, its causes, its contexts and any group's members."""
  return walk(error, CAUSE, CONTEXT, MEMBERS)
