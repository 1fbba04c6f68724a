const byId = (id) => document.getElementById(id);
const results = JSON.parse(byId("data").textContent);
const episodes = results.episodes;
// A folder's name stays the same when a job gains runs, so links to it do too.
episodes.forEach((episode, number) => (episode.id = episode.folder ?? `not-run-${number}`));
const episodesById = new Map(episodes.map((episode) => [episode.id, episode]));

// Strings become text nodes, so nothing that a user named is ever read as markup.
function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

const styled = (tag, className, ...children) => make(tag, { className }, ...children);

// On a phone a table's rows become cards, and each value then carries its column's title.
function titledCell(title, className, ...children) {
  const cell = styled("td", className, ...children);
  cell.dataset.title = title;
  return cell;
}

function fillTable(table, heads, rows) {
  const body = make("tbody");
  for (const row of rows) body.append(row);
  table.replaceChildren(make("thead", {}, make("tr", {}, ...heads)), body);
}

const isKnown = (value) => value !== null && value !== undefined;
const isJudged = (episode) => episode.status === "passed" || episode.status === "failed";
const absent = (text = "n/a") => styled("span", "absent", text);
const orAbsent = (value, format) => (isKnown(value) ? format(value) : absent());
const statusOf = (episode) => styled("span", episode.status, episode.status);
const fixed = (digits) => (value) => value.toFixed(digits).replace(/^-(?=[0.]*$)/, "");
const counted = (count) => count.toLocaleString("en");
const yesOrNo = (value) => (value ? "yes" : "no");
const plain = (value) => String(typeof value === "number" ? Number(value.toPrecision(10)) : value);

// Only none reads 0%, and only all reads 100%.
function percent(share) {
  if (share > 0 && share < 0.001) return "<0.1%";
  if (share < 1 && share > 0.999) return ">99.9%";
  const isNearAnEnd = (share > 0 && share < 0.02) || (share > 0.98 && share < 1);
  return `${(100 * share).toFixed(isNearAnEnd ? 1 : 0)}%`;
}

const collator = new Intl.Collator("en", { numeric: true });
const isNumeric = (text) => String(text).trim() !== "" && Number.isFinite(Number(text));
const inOrder = (a, b) => (isNumeric(a) && isNumeric(b) ? a - b : collator.compare(a, b));

function grouped(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return groups;
}
