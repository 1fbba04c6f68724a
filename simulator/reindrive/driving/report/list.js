// The list of episodes. It is one stop for the Tab key, and the arrow keys move within it.

const PAGE = 100;
// A column with no `format` is text. `none` stands for null in an episode that ran. A phone leaves out the `minor`.
const COLUMNS = [
  { key: "status", title: "Status" },
  { key: "policy", title: "Policy" },
  { key: "scene", title: "Scene" },
  { key: "scenario", title: "Scenario" },
  { key: "variant", title: "Parameters" },
  { key: "seed", title: "Seed", format: String },
  { key: "at_fault", title: "At fault", format: yesOrNo, none: "\u2013" },
  { key: "impact_speed", title: "Impact, m/s", format: fixed(1), none: "\u2013" },
  { key: "speed_reduction", title: "Speed reduction, m/s", format: fixed(1), none: "\u2013", minor: true },
  { key: "min_time_to_collision", title: "Min. TTC, s", format: fixed(2), none: "none", minor: true },
  { key: "min_gap", title: "Min. gap, m", format: fixed(1), none: "\u2013" },
  { key: "off_road", title: "Off road", format: yesOrNo, minor: true },
  { key: "progress", title: "Progress", format: percent, minor: true },
  { key: "comfort", title: "Comfort", format: percent, minor: true },
  { key: "neuroncap", title: "NeuroNCAP", format: fixed(2), minor: true },
  { key: "hd_score", title: "HD-Score", format: fixed(2), minor: true },
]
  .filter(({ key }) => episodes.some((episode) => episode[key] !== undefined && episode[key] !== ""))
  // With only one scene or scenario, the opened episode's title names it.
  .filter(({ key }) => !["scene", "scenario"].includes(key) || fields[key].values.length > 1);
const list = { episodes: [], limit: PAGE };
const rowLinks = () => [...byId("episodes").querySelectorAll("tbody a")];

// The address holds a column's key, with a minus before it for the largest first.
function chosenOrder() {
  const order = address().get("sort") ?? "";
  return { column: COLUMNS.find(({ key }) => key === order.replace(/^-/, "")), sign: order.startsWith("-") ? -1 : 1 };
}

function sorted(shown) {
  const { column, sign } = chosenOrder();
  if (!column) return shown;
  return [...shown].sort(({ [column.key]: a }, { [column.key]: b }) => {
    if (!isKnown(a) || !isKnown(b)) return isKnown(b) - isKnown(a); // Whatever is missing comes last, either way.
    return sign * (column.format ? a - b : collator.compare(a, b));
  });
}

function columnHead(column) {
  const { column: current, sign } = chosenOrder();
  const sort = column === current && sign > 0 ? `-${column.key}` : column.key;
  const button = make("button", { name: column.key, onclick: () => go({ sort }) }, column.title);
  const head = styled("th", `${column.format ? "" : "text"} ${column.minor ? "minor" : ""}`, button);
  if (column === current) head.ariaSort = sign > 0 ? "ascending" : "descending";
  return head;
}

function episodeRow(episode) {
  const anchor = Object.assign(episodeLink(episode, {}, episode.status), { tabIndex: -1, ariaLabel: nameOf(episode) });
  anchor.dataset.id = episode.id;
  const cells = COLUMNS.map(({ key, title, format, none, minor }) => {
    const value = episode[key];
    if (key === "status") return styled("td", `text ${episode.status}`, anchor);
    if (!format) return styled("td", `text name ${key}`, value ?? "");
    const className = `${minor ? "minor" : ""} ${isKnown(value) ? "" : "empty"}`;
    return titledCell(title, className, value === null ? absent(none) : orAbsent(value, format));
  });
  const row = make("tr", { title: episode.reason }, ...cells);
  row.addEventListener("click", ({ target }) => target !== anchor && anchor.click());
  return row;
}

function showList(shown) {
  Object.assign(list, { episodes: sorted(shown), limit: PAGE });
  drawList();
}

function drawList() {
  const focusedColumn = byId("episodes").tHead?.contains(document.activeElement) && document.activeElement.name;
  const rows = list.episodes.slice(0, list.limit).map(episodeRow);
  fillTable(byId("episodes"), COLUMNS.map(columnHead), rows);
  if (focusedColumn) byId("episodes").querySelector(`button[name=${focusedColumn}]`).focus();
  const partly = rows.length < list.episodes.length ? `, of which the first ${counted(rows.length)} are listed` : "";
  byId("shown").textContent = `${counted(list.episodes.length)} of ${counted(episodes.length)} episodes${partly}.`;
  byId("more").hidden = !partly;
  markOpenedRow();
}

function markOpenedRow() {
  const links = rowLinks();
  const current = links.find((anchor) => anchor.dataset.id === opened.episode?.id);
  for (const anchor of links) anchor.closest("tr").ariaCurrent = anchor === current ? "true" : null;
  makeTabStop(current ?? links[0]);
}

function makeTabStop(anchor) {
  for (const each of rowLinks()) each.tabIndex = each === anchor ? 0 : -1;
}

// It lists more rows if it must.
function focusRow(number) {
  const wanted = Math.min(Math.max(number, 0), list.episodes.length - 1);
  if (wanted >= list.limit) {
    list.limit += PAGE;
    drawList();
  }
  const anchor = rowLinks()[wanted];
  makeTabStop(anchor);
  anchor?.focus();
}

function setUpList() {
  byId("episodes").addEventListener("keydown", (event) => {
    const links = rowLinks();
    const at = links.indexOf(event.target);
    const moves = { ArrowDown: at + 1, ArrowUp: at - 1, PageDown: at + 10, PageUp: at - 10, Home: 0, End: links.length - 1 };
    if (at < 0 || !(event.key in moves) || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    focusRow(moves[event.key]);
  });
  byId("more").onclick = () => focusRow(list.limit);
  byId("episode").addEventListener("keydown", ({ key }) => {
    if (key === "Escape") rowLinks().find((anchor) => anchor.tabIndex === 0)?.focus();
  });
}
