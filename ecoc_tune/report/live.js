// Keeps a view of `ecoc-tune ui` up to date. It changes only what differs, so zoom, focus, ticks and selections stay.

const SECONDS_BETWEEN_REFRESHES = 2;
const SECONDS_TO_WAIT = 10;
const STORE_IS_SLOW = 504;

const main = document.querySelector("main");
const filter = document.querySelector("#filter");
const banner = document.querySelector("#banner");
let latestRequest = 0;
let timer;

function draw(chart) {
  if (chart.drawnFigure === chart.dataset.figure) return;
  const figure = JSON.parse(chart.dataset.figure);
  for (const axis of chart.isZoomed ? ["xaxis", "yaxis"] : [])
    Object.assign(figure.layout[axis], { range: chart.layout[axis].range, autorange: false });
  figure.layout.uirevision = "kept";
  const isNew = !chart.drawnFigure;
  chart.drawnFigure = chart.dataset.figure;
  Plotly.react(chart, figure);
  if (isNew) {
    chart.on("plotly_relayout", change => (chart.isZoomed ||= Object.keys(change).some(key => key.includes("range["))));
    chart.on("plotly_doubleclick", () => (chart.isZoomed = false));
  }
}

function isCounterpart(shown, fresh) {
  const isChart = node => Boolean(node.classList?.contains("chart"));
  return shown.nodeName === fresh.nodeName && shown.id === fresh.id && isChart(shown) === isChart(fresh);
}

function update(shown, fresh) {
  if (shown.nodeType !== Node.ELEMENT_NODE) {
    const selection = getSelection();
    const isSelected = !selection.isCollapsed && selection.containsNode(shown, true);
    if (shown.data !== fresh.data && !isSelected) shown.data = fresh.data;
  } else if (shown.classList.contains("chart")) {
    shown.dataset.figure = fresh.dataset.figure;
  } else {
    for (const name of shown.getAttributeNames())
      if (name !== "open" && !fresh.hasAttribute(name)) shown.removeAttribute(name);
    for (const { name, value } of fresh.attributes)
      if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);
    updateChildren(shown, fresh);
  }
}

function updateChildren(shown, fresh) {
  let next = shown.firstChild;
  for (const wanted of [...fresh.childNodes]) {
    let counterpart = next;
    while (counterpart && !isCounterpart(counterpart, wanted)) counterpart = wanted.id ? counterpart.nextSibling : null;
    if (counterpart) {
      while (next !== counterpart) next = removeAndAdvance(next);
      update(counterpart, wanted);
      next = counterpart.nextSibling;
    } else {
      shown.insertBefore(wanted, next);
    }
  }
  while (next) next = removeAndAdvance(next);
}

function removeAndAdvance(node) {
  const following = node.nextSibling;
  node.remove();
  return following;
}

function showBanner(text) {
  banner.textContent = text;
  banner.hidden = !text;
}

async function refresh() {
  clearTimeout(timer);
  const request = ++latestRequest;
  try {
    const response = await fetch(location.href, { signal: AbortSignal.timeout(1000 * SECONDS_TO_WAIT) });
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    if (request !== latestRequest) return;
    if (response.status === STORE_IS_SLOW) {
      showBanner(`${page.querySelector("main h1").textContent} This page may be out of date.`);
    } else {
      showBanner("");
      document.title = page.title;
      updateChildren(main, page.querySelector("main"));
      main.querySelectorAll(".chart").forEach(draw);
    }
  } catch {
    if (request !== latestRequest) return;
    showBanner("The connection to ecoc-tune ui is lost, so this page is out of date. Trying again.");
  }
  timer = setTimeout(refresh, 1000 * SECONDS_BETWEEN_REFRESHES);
}

filter?.addEventListener("input", () => {
  history.replaceState(null, "", filter.value ? `?${new URLSearchParams({ q: filter.value })}` : location.pathname);
  refresh();
});
// After Back, a browser may restore either the text or the rows. The address says what both should be.
addEventListener("pageshow", () => {
  if (filter) filter.value = new URLSearchParams(location.search).get("q") ?? "";
});
// A chart has no width while it is folded away.
const resize = event => event.target.querySelectorAll(".chart").forEach(chart => Plotly.Plots.resize(chart));
document.addEventListener("toggle", resize, true);

main.querySelectorAll(".chart").forEach(draw);
timer = setTimeout(refresh, 1000 * SECONDS_BETWEEN_REFRESHES);
