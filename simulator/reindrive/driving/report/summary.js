// The table of policies, and their paired comparison.

const ENOUGH_PAIRS = 6; // Fewer can all agree by chance, more than one time in twenty.
const STATUSES = { passed: "Passed", failed: "Failed", invalid: "Invalid", refused: "Refused", error: "Errors" };
// `range` is the largest difference that there can be.
const SCORES = {
  passed: { title: "Pass rate", format: percent, moreIsBetter: true, range: 1 },
  collision: { title: "Collisions", format: percent, moreIsBetter: false, range: 1, isEvent: true },
  at_fault: { title: "At fault", format: percent, moreIsBetter: false, range: 1, isEvent: true },
  off_road: { title: "Off road", format: percent, moreIsBetter: false, range: 1, isEvent: true },
  neuroncap: { title: "NeuroNCAP", format: fixed(2), moreIsBetter: true, range: 5 },
  hd_score: { title: "HD-Score", format: fixed(2), moreIsBetter: true, range: 1 },
  progress: { title: "Progress", format: percent, moreIsBetter: true, range: 1 },
  comfort: { title: "Comfort", format: percent, moreIsBetter: true, range: 1 },
};

// Rates are counted again here, since a stored mean is rounded, and one crash in very many would read as none.
function scoreOf(key, policy, own) {
  const { mean, episodes: measured } = policy.scores[key];
  if (!isKnown(mean)) return absent();
  if (key === "passed") return percent(policy.passed / measured);
  if (!SCORES[key].isEvent) return SCORES[key].format(mean);
  const count = own.filter((episode) => isJudged(episode) && episode[key]).length;
  return count ? `${percent(count / measured)} (${counted(count)})` : percent(mean);
}

function statusCell(name, status, count) {
  if (!count) return titledCell(STATUSES[status], "absent empty", "0");
  const href = linkTo({ policy: name, status }, new URLSearchParams());
  const onclick = () => byId("filters").scrollIntoView();
  return titledCell(STATUSES[status], status, make("a", { href, onclick }, counted(count)));
}

function showSummary() {
  const byPolicy = grouped(episodes, (episode) => episode.policy);
  const rows = Object.entries(results.summary).map(([name, policy]) => {
    const statuses = Object.keys(STATUSES).map((status) => statusCell(name, status, policy[status]));
    const scores = Object.entries(SCORES).map(([key, { title }]) => {
      const cell = titledCell(title, "", scoreOf(key, policy, byPolicy.get(name)));
      return Object.assign(cell, { title: `Over ${counted(policy.scores[key].episodes)} episodes` });
    });
    return make("tr", {}, styled("td", "text name", name), ...statuses, ...scores);
  });
  const titles = [...Object.values(STATUSES), ...Object.values(SCORES).map(({ title }) => title)];
  fillTable(byId("summary"), [styled("th", "text", "Policy"), ...titles.map((title) => make("th", {}, title))], rows);
}

function intervalBar({ difference, interval }, range) {
  const at = (value) => 50 + 50 * Math.min(Math.max(value / range, -1), 1);
  const [low, high] = (interval ?? [difference, difference]).map(at);
  const span = make("i", { className: "span", style: `left: ${low}%; width: ${high - low}%` });
  const dot = make("i", { className: "dot", style: `left: ${at(difference)}%` });
  return styled("span", "interval", styled("i", "zero"), span, dot);
}

function differenceRow(score, { title, format, moreIsBetter, range }, second) {
  const signed = (value) => (value < 0 ? "\u2212" : "+") + format(Math.abs(value));
  const isEnough = score.pairs >= ENOUGH_PAIRS;
  const isClear = isEnough && (score.interval[0] > 0 || score.interval[1] < 0);
  const direction = score.difference > 0 === moreIsBetter ? "better" : "worse";
  const unclear = isEnough ? "no clear difference" : "too few pairs";
  return make("tr", {},
    styled("td", "text", title),
    styled("td", `text name ${isClear ? direction : "absent"}`, isClear ? `${second} is ${direction}` : unclear),
    styled("td", "minor", String(score.pairs)),
    make("td", {}, orAbsent(score.first, format)),
    make("td", {}, orAbsent(score.second, format)),
    styled("td", "minor", orAbsent(score.difference, signed)),
    styled("td", "minor", orAbsent(score.interval, (ends) => ends.map(signed).join(" to "))),
    styled("td", `minor ${isClear ? direction : ""}`, score.pairs ? intervalBar(score, range) : ""));
}

function showComparison() {
  const { first, second, pairs, repeats, unpaired, scores } = results.comparisons[byId("pair").selectedIndex];
  const heads = [
    ["Score", "text"], ["Finding", "text"], ["Pairs", "minor"], [first, "name"], [second, "name"],
    ["Difference", "minor"], ["95% interval", "minor"], ["", "minor"],
  ].map(([title, className]) => styled("th", className, title));
  const rows = Object.entries(SCORES).map(([key, kind]) => differenceRow(scores[key], kind, second));
  fillTable(byId("differences"), heads, rows);
  const leftOut = [[repeats, "pairs that only repeat another exactly"], [unpaired, "episodes without a partner"]]
    .filter(([count]) => count)
    .map((parts) => parts.join(" "));
  byId("pairing").textContent = `Distinct pairs with the same scene, scenario, parameters and seed: ${pairs}.` +
    (leftOut.length ? ` Left out: ${leftOut.join("; ")}.` : "");
}

function setUpComparison() {
  if (!results.comparisons.length) return;
  byId("comparison").hidden = false;
  byId("pair").append(...results.comparisons.map(({ first, second }) => new Option(`${second} against ${first}`)));
  byId("pair").onchange = showComparison;
  showComparison();
}
