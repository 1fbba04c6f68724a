
const results = JSON.parse(byId("data").textContent);
const PAGE = 200;
const ENOUGH_PAIRS = 6;  // Fewer can all agree by chance, more than one time in twenty.
const absent = (text = "n/a") => make("span", "absent", text);
const fixed = (digits) => (value) => value.toFixed(digits);
const percent = (value) => `${(100 * value).toFixed(0)}%`;
const yesOrNo = (value) => (value ? "yes" : "no");
const shown = (value, format) => (value === null || value === undefined ? absent() : format(value));

// Title, format, whether more is better, and the largest difference that there can be.
const SCORES = {
  passed: ["Pass rate", percent, true, 1],
  collision: ["Collisions", percent, false, 1],
  at_fault: ["At fault", percent, false, 1],
  off_road: ["Off road", percent, false, 1],
  neuroncap: ["NeuroNCAP", fixed(2), true, 5],
  hd_score: ["HD-Score", fixed(2), true, 1],
  progress: ["Progress", percent, true, 1],
  comfort: ["Comfort", percent, true, 1],
};
const STATUSES = { passed: "Passed", failed: "Failed", invalid: "Invalid", refused: "Refused", error: "Simulator errors" };

function fill(table, heads, rows) {
  table.replaceChildren(make("thead", "", make("tr", "", ...heads)), make("tbody", "", ...rows));
}

function showSummary() {
  const titles = [...Object.values(STATUSES), ...Object.values(SCORES).map(([title]) => title)];
  const rows = Object.entries(results.summary).map(([name, policy]) => make("tr", "",
    make("td", "text name", name),
    ...Object.keys(STATUSES).map((status) => make("td", policy[status] ? status : "absent", String(policy[status]))),
    ...Object.entries(SCORES).map(([key, [, format]]) => Object.assign(
      make("td", "", shown(policy.scores[key].mean, format)), { title: `Over ${policy.scores[key].episodes} episodes` }))));
  fill(byId("summary"), [make("th", "text", "Policy"), ...titles.map((title) => make("th", "", title))], rows);
}

function intervalBar({ difference, interval }, largest) {
  const at = (value) => 50 + 50 * Math.min(Math.max(value / largest, -1), 1);
  const [span, dot] = [make("i", "span"), make("i", "dot")];
  const [low, high] = (interval ?? [difference, difference]).map(at);
  Object.assign(span.style, { left: `${low}%`, width: `${high - low}%` });
  dot.style.left = `${at(difference)}%`;
  return make("span", "interval", make("i", "zero"), span, dot);
}

function showComparison() {
  const { first, second, pairs, repeats, unpaired, scores } = results.comparisons[byId("pair").selectedIndex];
  const rows = Object.entries(SCORES).map(([key, [title, format, moreIsBetter, largest]]) => {
    const score = scores[key];
    const signed = (value) => (value < 0 ? "\u2212" : "+") + format(Math.abs(value));
    const isEnough = score.pairs >= ENOUGH_PAIRS;
    const isClear = isEnough && (score.interval[0] > 0 || score.interval[1] < 0);
    const verdict = !isClear ? "" : score.difference > 0 === moreIsBetter ? "better" : "worse";
    return make("tr", "",
      make("td", "text", title),
      ...[String(score.pairs), shown(score.first, format), shown(score.second, format), shown(score.difference, signed),
        shown(score.interval, (ends) => ends.map(signed).join(" to "))].map((cell) => make("td", "", cell)),
      make("td", verdict, score.pairs ? intervalBar(score, largest) : ""),
      make("td", `text name ${verdict || "absent"}`, verdict ? `${second} is ${verdict}` : isEnough ? "no clear difference" : "too few pairs"));
  });
  const heads = ["Pairs", first, second, "Difference", "95% interval", "", ""].map((title) => make("th", "", title));
  fill(byId("differences"), [make("th", "text", "Score"), ...heads], rows);
  const leftOut = [[repeats, "pairs that only repeat another exactly"], [unpaired, "episodes without a partner"]].filter(([count]) => count).map((parts) => parts.join(" "));
  byId("pairing").textContent = `Distinct pairs with the same scene, scenario, parameters and seed: ${pairs}.` +
    (leftOut.length ? ` Left out: ${leftOut.join("; ")}.` : "");
}

// Key, title, format for a number, and what stands for null in an episode that ran.
const COLUMNS = [
  ["status", "Status"], ["policy", "Policy"], ["scene", "Scene"], ["scenario", "Scenario"], ["variant", "Variant"],
  ["seed", "Seed", String],
  ["collision", "Collision", yesOrNo],
  ["at_fault", "At fault", yesOrNo, "\u2013"],
  ["impact_speed", "Impact, m/s", fixed(1), "\u2013"],
  ["min_time_to_collision", "Min. TTC, s", fixed(2), "none"],
  ["min_gap", "Min. gap, m", fixed(1), "\u2013"],
  ["off_road", "Off road", yesOrNo],
  ["progress", "Progress", percent], ["comfort", "Comfort", percent],
  ["neuroncap", "NeuroNCAP", fixed(2)], ["hd_score", "HD-Score", fixed(2)],
].filter(([key]) => key !== "variant" || results.episodes.some((episode) => episode.variant));
const listing = { key: null, direction: 1, limit: PAGE };
const collator = new Intl.Collator("en", { numeric: true });

function inOrder(one, other) {
  const [a, b] = [one[listing.key] ?? null, other[listing.key] ?? null];
  if (a === null || b === null) return (a === null) - (b === null);  // Whatever is missing comes last, either way.
  return listing.direction * (typeof a === "string" ? collator.compare(a, b) : a - b);
}

function episodeRow(episode) {
  const cells = COLUMNS.map(([key, , format, none]) => {
    if (!format) return make("td", `text ${key === "status" ? episode.status : `name ${key}`}`, episode[key]);
    return make("td", "", episode[key] === null ? absent(none) : shown(episode[key], format));
  });
  const row = Object.assign(make("tr", episode === player.episode ? "chosen" : "", ...cells), { tabIndex: 0, title: episode.reason });
  row.onclick = () => {
    byId("episodes").querySelector(".chosen")?.classList.remove("chosen");
    row.classList.add("chosen");
    showEpisode(episode);
    byId("episode").scrollIntoView({ block: "nearest" });
  };
  row.onkeydown = (event) => event.key === "Enter" && row.click();
  return row;
}

function showEpisodes() {
  const words = byId("filter").value.toLowerCase().split(/\s+/);
  const chosen = results.episodes.filter(({ status, policy, scene, scenario, variant, reason }) => {
    const text = [status, policy, scene, scenario, variant, reason].join(" ").toLowerCase();
    return words.every((word) => text.includes(word));
  });
  if (listing.key) chosen.sort(inOrder);
  const heads = COLUMNS.map(([key, title, format]) => {
    const head = make("th", format ? "" : "text", Object.assign(make("button", "", title), { name: key }));
    if (key === listing.key) head.setAttribute("aria-sort", listing.direction > 0 ? "ascending" : "descending");
    head.onclick = () => {
      Object.assign(listing, { key, direction: key === listing.key ? -listing.direction : 1 });
      showEpisodes();
      byId("episodes").querySelector("[aria-sort] button").focus();
    };
    return head;
  });
  fill(byId("episodes"), heads, chosen.slice(0, listing.limit).map(episodeRow));
  byId("shown").textContent = `Showing ${Math.min(chosen.length, listing.limit)} of ${results.episodes.length}.`;
  byId("more").hidden = chosen.length <= listing.limit;
}

showSummary();
if (results.comparisons.length) {
  byId("comparison").hidden = false;
  byId("pair").append(...results.comparisons.map(({ first, second }) => new Option(`${second} against ${first}`)));
  byId("pair").onchange = showComparison;
  showComparison();
}
const opening = results.episodes.find((episode) => episode.status === "failed") ?? results.episodes[0];
if (opening) showEpisode(opening);
showEpisodes();
byId("filter").oninput = showEpisodes;
byId("more").onclick = () => {
  listing.limit += PAGE;
  showEpisodes();
};
byId("terms").append(...results.terms.map((terms) => make("p", "", `Recorded data: ${terms}`)));
