// Shows what the address asks for. Only the parts whose keys have changed are made again.

let lastAddress = null;

function followAddress() {
  const [before, now] = [lastAddress, address()];
  const changed = (...keys) => !before || keys.some((key) => before.get(key) !== now.get(key));
  lastAddress = now;
  showFilters();
  if (changed(...FILTER_KEYS, "rows", "columns", "unit", "cell", "sort")) {
    const shown = filtered();
    showGrid(shown);
    showList(inChosenCell(shown));
  }
  const wanted = now.get("episode") ?? defaultEpisode?.id;
  if (!before || wanted !== opened.episode?.id || changed("beside")) {
    const loading = showEpisode();
    if (now.has("episode")) loading.then(revealEpisode);
    return;
  }
  if (changed("camera")) showCamera();
  if (changed("t") && Number(now.get("t") ?? NaN) !== playerTime()) seekToAddress();
  if (opened.episode) showEpisodeLink();
}

showSummary();
setUpComparison();
setUpFilters();
setUpGrid();
setUpList();
setUpPlayer();
byId("terms").append(...results.terms.map((terms) => make("p", {}, `Recorded data: ${terms}`)));
addEventListener("hashchange", followAddress);
followAddress();
