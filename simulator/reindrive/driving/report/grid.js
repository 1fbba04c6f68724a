// The outcome over any two parameters, as in a test protocol's table of speed against overlap.

const MOST_STEPS = 24; // An axis of more numbers than this is cut into ranges.
const RANGES = 8;
const MOST_LABELS = 60;
const MOST_GRIDS = 8;
const SPEED_UNITS = new Map([["km/h", { factor: 3.6, format: fixed(0) }], ["m/s", { factor: 1, format: fixed(1) }]]);
const SEVERITY = ["passed", "refused", "invalid", "error", "failed"];
const axisFields = [
  ...varyingParameters,
  ...[fields.scenario, fields.scene, fields.seed].filter(({ values }) => values.length > 1),
];

// A field's steps, and `of` to give the step that an episode falls in.
function axisOf({ key, title, of, values }) {
  if (values.length <= MOST_STEPS || !values.every(isNumeric)) return { key, title, of, labels: values };
  const [low, high] = [Number(values[0]), Number(values.at(-1))];
  const decade = 10 ** Math.floor(Math.log10((high - low) / RANGES));
  const width = decade * [1, 2, 5, 10].find((step) => step * decade >= (high - low) / RANGES);
  const label = (value) => {
    const start = Math.floor(value / width + 1e-9) * width;
    return `${plain(start)} to <${plain(start + width)}`;
  };
  return { key, title, of: (episode) => of(episode) && label(of(episode)), labels: [...new Set(values.map(label))] };
}

const NO_AXIS = { key: "none", title: "", of: () => "all", labels: ["all"] };
const axes = [...axisFields.map(axisOf), NO_AXIS];

function chosenAxes() {
  const named = (key) => axes.find((axis) => axis.key === address().get(key));
  const rows = named("rows") ?? axes[0];
  return [rows, named("columns") ?? axes.find((axis) => axis !== rows) ?? NO_AXIS];
}

const cellOf = (episode, [rows, columns]) => JSON.stringify([rows.of(episode), columns.of(episode)]);

function inChosenCell(shown) {
  const [cell, chosen] = [address().get("cell"), chosenAxes()];
  return cell === null ? shown : shown.filter((episode) => cellOf(episode, chosen) === cell);
}

function worstOf(group) {
  const excess = (a, b) =>
    SEVERITY.indexOf(a.status) - SEVERITY.indexOf(b.status) ||
    (a.impact_speed ?? -1) - (b.impact_speed ?? -1) ||
    (b.speed_reduction ?? 0) - (a.speed_reduction ?? 0);
  return group.reduce((worst, episode) => (excess(episode, worst) > 0 ? episode : worst));
}

function gridCell(group, cell, unit) {
  if (!group) return make("td");
  const { factor, format } = SPEED_UNITS.get(unit);
  const worst = worstOf(group);
  const lines = [worst.status];
  if (isJudged(worst) && isKnown(worst.impact_speed)) lines[0] = `hit at ${format(factor * worst.impact_speed)}`;
  if (worst.status === "failed" && worst.collision === false) {
    lines.push(make("small", {}, worst.off_road ? "off road" : "no collision"));
  }
  if (isJudged(worst) && isKnown(worst.speed_reduction)) {
    lines.push(make("small", {}, `reduced by ${format(factor * worst.speed_reduction)}`));
  }
  if (group.length > 1) {
    const passed = group.filter(({ status }) => status === "passed").length;
    lines.push(make("small", {}, `${counted(passed)} of ${counted(group.length)} passed`));
  }
  const anchor = episodeLink(worst, { cell }, ...lines);
  anchor.title = worst.reason;
  if (address().get("cell") === cell) anchor.ariaCurrent = "true";
  return styled("td", worst.status, anchor);
}

function gridTable(policy, own, [rows, columns], [rowLabels, columnLabels], unit) {
  const cells = grouped(own, (episode) => cellOf(episode, [rows, columns]));
  const cellAt = (...labels) => gridCell(cells.get(JSON.stringify(labels)), JSON.stringify(labels), unit);
  const table = make("table");
  fillTable(table,
    [make("th", {}, rows.title), ...columnLabels.map((label) => make("th", { scope: "col" }, label))],
    rowLabels.map((row) =>
      make("tr", {}, make("th", { scope: "row" }, row), ...columnLabels.map((column) => cellAt(row, column)))));
  table.tHead.prepend(make("tr", {}, make("td"), make("th", { colSpan: columnLabels.length }, columns.title)));
  table.prepend(make("caption", {}, policy));
  return styled("div", "scroll", table);
}

function showGrid(shown) {
  if (!axisFields.length) return;
  const chosen = chosenAxes();
  const unit = SPEED_UNITS.has(address().get("unit")) ? address().get("unit") : "km/h";
  const values = { rows: chosen[0].key, columns: chosen[1].key, unit };
  for (const select of byId("grid-choices").querySelectorAll("select")) select.value = values[select.name];

  const placed = shown.filter((episode) => chosen.every((axis) => isKnown(axis.of(episode))));
  const labels = chosen.map((axis) => {
    const used = new Set(placed.map(axis.of));
    return axis.labels.filter((label) => used.has(label));
  });
  const policies = [...grouped(placed, (episode) => episode.policy)];
  const firstLabels = labels.map((each) => each.slice(0, MOST_LABELS));
  byId("grids").replaceChildren(
    ...policies.slice(0, MOST_GRIDS).map(([policy, own]) => gridTable(policy, own, chosen, firstLabels, unit)));

  const notes = [`Each cell shows its worst episode, with the impact speed and the speed reduction in ${unit}.`];
  if (placed.length < shown.length) {
    notes.push(`Episodes without these parameters are left out: ${counted(shown.length - placed.length)}.`);
  }
  if (policies.length > MOST_GRIDS || labels.some((each) => each.length > MOST_LABELS)) {
    notes.push("Not everything fits here. Narrow it with the filters.");
  }
  byId("grid-note").textContent = notes.join(" ");
}

function setUpGrid() {
  const options = axes.map(({ key, title }) => [key, title || "None"]);
  byId("grid").hidden = !axisFields.length;
  byId("grid-choices").append(
    choice("Rows", "rows", options),
    choice("Columns", "columns", options),
    choice("Speeds in", "unit", [...SPEED_UNITS.keys()].map((unit) => [unit, unit])));
}
