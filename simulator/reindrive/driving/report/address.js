// All that the reader has chosen is in the address, after the #. So any view can be linked to, and Back works.

const address = () => new URLSearchParams(location.hash.slice(1));

// The present address with some keys changed. Null, or no text, removes a key.
function linkTo(changes, from = address()) {
  for (const [key, value] of Object.entries(changes)) {
    if (isKnown(value) && value !== "") from.set(key, value);
    else from.delete(key);
  }
  return `#${from.toString().replaceAll("%2F", "/")}`;
}

const go = (changes) => (location.hash = linkTo(changes));

// Its target is worked out again when it is used, as other choices may have changed since it was made.
function link(changes, ...children) {
  const anchor = make("a", { href: linkTo(changes) }, ...children);
  anchor.onclick = anchor.onfocus = anchor.onpointerenter = () => void (anchor.href = linkTo(changes));
  return anchor;
}

// A list to choose from, for one key of the address. `options` are pairs of value and text.
function choice(title, key, options) {
  const select = make("select", { name: key, onchange: () => go({ [key]: select.value, cell: null }) });
  for (const [value, text] of options) select.append(new Option(text, value));
  return make("label", {}, title, select);
}
