// The opened episode: its verdict, its partners under other policies, and how to link to it and replay it.

const ROAD_SOURCES = {
  map: "the scene's map",
  scene: "the scene's kerbs, grass and traffic",
  traffic: "where recorded vehicles drove",
};
const opened = { episode: null, beside: null, loading: null };

const describe = ({ policy, scenario, variant, scene, seed }) =>
  [policy, scenario, variant, scene, `seed ${seed}`].filter(Boolean).join(" \u00b7 ");
const nameOf = (episode) => `${episode.status}: ${describe(episode)}`;
const defaultEpisode = episodes.find(({ status }) => status === "failed") ?? episodes[0];

// One that is open already would change nothing in the address, and must still come into view.
function episodeLink(episode, changes, ...children) {
  const anchor = link({ ...changes, episode: episode.id, beside: null, t: null }, ...children);
  anchor.addEventListener("click", () => episode === opened.episode && revealEpisode());
  return anchor;
}

// The same task under each other policy. One that did not run has no `pairing`, and is known by its names.
function partnersOf(episode) {
  const isSameTask = (other) => (episode.pairing && other.pairing
    ? episode.pairing === other.pairing
    : ["scene", "scenario", "variant", "seed"].every((key) => other[key] === episode[key]));
  const others = episodes.filter((other) => other.policy !== episode.policy && isSameTask(other));
  return [...grouped(others, ({ policy }) => policy).values()].map(([first]) => first);
}

function showPartners({ episode, beside }) {
  const links = partnersOf(episode).map((other) => {
    if (other === beside) return link({ beside: null }, `hide ${other.policy}`);
    const text = `${other.policy} (${other.status})`;
    const canPlayBoth = episode.folder && other.folder;
    return canPlayBoth ? link({ episode: episode.id, beside: other.id }, text) : episodeLink(other, {}, text);
  });
  const hadFocus = byId("partners").contains(document.activeElement);
  byId("partners").replaceChildren(...(links.length ? ["Side by side with the same seed: ", ...links] : []));
  if (hadFocus) links[0]?.focus();
}

function showVerdict(episode) {
  const { time, remedy } = episode.finding ?? {};
  const { reason } = episode;
  byId("verdict").replaceChildren(statusOf(episode), `: ${reason}`);
  if (remedy && !reason.includes(remedy)) byId("verdict").append(`${reason.endsWith(".") ? "" : "."} ${remedy}`);
  const instant = time ?? (episode.collision ? episode.duration : null);
  if (isKnown(instant)) {
    const anchor = link({ episode: episode.id, t: instant }, `Go to ${instant.toFixed(2)} s`);
    anchor.addEventListener("click", () => player.tracks.length && seek(instant));
    byId("verdict").append(" ", anchor);
  }
}

const shellQuoted = (text) => (/^[\w./][\w./-]*$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`);

// From disk the page knows where it is, so the command works in any folder.
function replayCommand(episode) {
  const isLocal = location.protocol === "file:";
  const folder = isLocal ? decodeURIComponent(new URL(fileOf(episode, "."), location).pathname) : episode.folder;
  const command = make("code", { id: "replay" }, `reindrive replay ${shellQuoted(folder.replace(/\/$/, ""))}`);
  return [command, copyButton(command, "the command"), isLocal ? "" : styled("span", "note", " in this report's folder")];
}

// Over plain HTTP a page may not write to the clipboard, so the text is left selected too.
function copyButton(element, what) {
  const onclick = () => {
    getSelection().selectAllChildren(element);
    navigator.clipboard?.writeText(element.textContent).catch(() => {});
  };
  return make("button", { onclick, ariaLabel: `Copy ${what}` }, "Copy");
}

function showEpisodeLink() {
  const { episode, beside } = opened;
  const camera = byId("camera").selectedIndex > 0 ? byId("camera").value : null;
  const hash = linkTo({ episode: episode.id, beside: beside?.id, camera, t: playerTime() }, new URLSearchParams());
  byId("link").href = hash;
  byId("link").textContent = byId("link").href;
}

function criterionText({ rule, value, met }) {
  const outcome = isKnown(met) ? styled("span", met ? "passed" : "failed", met ? "met" : "not met") : absent("not measured");
  return make("div", {}, `${rule}: `, outcome, isKnown(value) ? `, at ${plain(value)}` : "");
}

function showDetails(episode) {
  const anchor = make("a", { id: "link" });
  const parameters = Object.entries(episode.parameters).map(([name, value]) => `${name} = ${plain(value)}`);
  const rows = [
    ["Criteria", (episode.criteria ?? []).map(criterionText)],
    ["Link", [anchor, copyButton(anchor, "the link")]],
    ["Replay", episode.folder ? replayCommand(episode) : []],
    ["Parameters", parameters.length ? [parameters.join(", ")] : []],
    ["Without the actors", episode.twin ? [`Its least speed was ${fixed(1)(episode.twin.least_speed)} m/s.`] : []],
    ["Notes", (episode.notes ?? []).map((note) => make("div", {}, note))],
  ];
  if (episode.folder) {
    const recorded = Math.floor(100 * episode.min_observed);
    rows.push(
      ["Pictures", [`By ${episode.generator}. At least ${recorded}% of each was really recorded.`]],
      ["Drivable area", [`From ${ROAD_SOURCES[episode.road_source] ?? episode.road_source}.`]]);
  }
  byId("details").replaceChildren(...rows
    .filter(([, content]) => content.length)
    .flatMap(([title, content]) => [make("dt", {}, title), make("dd", {}, ...content)]));
  showEpisodeLink();
}

// A second before a collision, or else where the time to collision was least.
function criticalTime({ episode, view: { series } }) {
  if (episode.collision) return Math.max(episode.duration - 1, 0);
  const threats = series.time_to_collision.map((each) => each ?? Infinity);
  return episode.finding?.time ?? series.time[threats.indexOf(threats.reduce((a, b) => Math.min(a, b)))];
}

function seekToAddress() {
  const asked = parseFloat(address().get("t"));
  if (player.tracks.length) seek(Number.isNaN(asked) ? criticalTime(player.tracks[0]) : asked);
}

async function loadTracks() {
  const wanted = [opened.episode, opened.beside].filter((episode) => episode?.folder);
  const loading = Promise.all(wanted.map((episode, number) => loadTrack(episode, number ? "second" : "first")));
  opened.loading = loading;
  const tracks = await loading;
  if (opened.loading !== loading) return;
  for (const { folder } of wanted.filter((_, number) => !tracks[number])) {
    const text = `${folder} is missing, so it cannot be played. Keep the episodes' folders with this page.`;
    byId("verdict").append(make("p", { className: "invalid", role: "alert" }, text));
  }
  setTracks(tracks.filter(Boolean));
  seekToAddress();
}

// Resolves once its files have loaded.
async function showEpisode() {
  const asked = address().get("episode");
  const episode = asked === null ? defaultEpisode : episodesById.get(asked);
  Object.assign(opened, { episode, beside: episodesById.get(address().get("beside")), loading: null });
  setTracks([]);
  markOpenedRow();
  byId("episode").hidden = !episodes.length;
  byId("title").textContent = episode ? describe(episode) : `This report has no episode ${asked}.`;
  for (const part of ["verdict", "details"]) byId(part).replaceChildren();
  if (!episode) return byId("partners").replaceChildren();
  showVerdict(episode);
  showPartners(opened);
  showDetails(episode);
  await loadTracks();
}

function revealEpisode() {
  byId("episode").scrollIntoView();
  if (!byId("episode").contains(document.activeElement)) byId("title").focus({ preventScroll: true });
}
