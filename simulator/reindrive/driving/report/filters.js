// Each filter holds one field to one exact value.

const MOST_CHOICES = 50; // A parameter with more values than this was drawn at random, and is left to the grid.
const OUTCOMES = new Map([
  ["collision", (episode) => episode.collision === true],
  ["collision, at fault", (episode) => episode.at_fault === true],
  ["collision, not at fault", (episode) => episode.collision === true && episode.at_fault === false],
  ["no collision", (episode) => episode.collision === false],
  ["off road", (episode) => episode.off_road === true],
  ["criterion not met", (episode) => episode.criteria?.some(({ met }) => met === false)],
]);

// Something that episodes differ in. `of` gives an episode's value as text, or undefined if it has none.
function field(key, title, read) {
  const of = (episode) => (isKnown(read(episode)) ? plain(read(episode)) : undefined);
  const values = [...new Set(episodes.map(of))].filter(isKnown).sort(inOrder);
  return { key, title, of, values };
}

const fields = Object.fromEntries(
  Object.entries({ status: "Status", policy: "Policy", scene: "Scene", scenario: "Scenario", seed: "Seed" })
    .map(([key, title]) => [key, field(key, title, (episode) => episode[key])]));
const varyingParameters = [...new Set(episodes.flatMap((episode) => Object.keys(episode.parameters)))]
  .map((name) => field(`p.${name}`, name, ({ parameters }) => (Object.hasOwn(parameters, name) ? parameters[name] : null)))
  .filter(({ values }) => values.length > 1);
const allFields = [...Object.values(fields), ...varyingParameters];
const FILTER_KEYS = [...allFields.map(({ key }) => key), "outcome"];

function filtered() {
  const asked = address();
  const tests = allFields
    .filter(({ key }) => asked.has(key))
    .map(({ key, of }) => (episode) => of(episode) === asked.get(key));
  if (OUTCOMES.has(asked.get("outcome"))) tests.push(OUTCOMES.get(asked.get("outcome")));
  return episodes.filter((episode) => tests.every((test) => test(episode)));
}

function setUpFilters() {
  const anyOf = (title, key, values) => choice(title, key, [["", "Any"], ...values.map((value) => [value, value])]);
  const listed = [fields.status, fields.policy, fields.scene, fields.scenario].filter(({ values }) => values.length > 1);
  const parameters = varyingParameters.filter(({ values }) => values.length <= MOST_CHOICES);
  const outcomes = [...OUTCOMES].filter(([, test]) => episodes.some(test)).map(([name]) => name);
  const seed = make("input", { name: "seed", type: "number", min: 0, placeholder: "Any" });
  seed.oninput = () => location.replace(linkTo({ seed: seed.value && Number(seed.value), cell: null }));
  byId("filters").append(
    ...listed.map(({ title, key, values }) => anyOf(title, key, values)),
    anyOf("Outcome", "outcome", outcomes),
    make("label", {}, "Seed", seed),
    ...parameters.map(({ title, key, values }) => anyOf(title, key, values)));
  byId("filters").onsubmit = (event) => event.preventDefault();
}

function showFilters() {
  const asked = address();
  for (const control of byId("filters").querySelectorAll("select, input")) {
    const value = asked.get(control.name) ?? "";
    if (control.value !== value) control.value = value;
  }
  const keys = [...FILTER_KEYS, "cell"];
  byId("clear").hidden = !keys.some((key) => asked.has(key));
  byId("clear").href = linkTo(Object.fromEntries(keys.map((key) => [key, null])));
}
