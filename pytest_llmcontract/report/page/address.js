// The part of the address after "#" holds the view: the suite, the filters and the open cases.

const readView = () => new URLSearchParams(location.hash.slice(1));
const addressOf = (view) => `#${new URLSearchParams([...new URLSearchParams(view)].filter(([, value]) => value))}`;

// `piece` is plain text, or {text, view} for a link to some cases of the suite.
function linkTo(suite, piece, properties = {}) {
  if (!piece?.view) return piece;
  return el("a", { href: addressOf({ suite: suite.path, ...piece.view }), ...properties }, piece.text);
}

function setView(view, { replace = false } = {}) {
  const address = addressOf(view);
  if (address !== location.hash) history[replace ? "replaceState" : "pushState"](null, "", address);
}
