// Filters and pages what the templates have already escaped. It never builds markup from data.
"use strict";

const byId = (id) => document.getElementById(id);
const grouped = (number) => number.toLocaleString("en");
const PRINTED = 1000;
const THEME = "torchguard-theme";

// `ranges` is as in "0-3, 7".
function hasRank(ranges, rank) {
  return ranges.split(", ").some((range) => {
    const [, low, high = low] = /^(-?\d+)(?:-(-?\d+))?$/.exec(range) ?? [];
    return Number(low) <= Number(rank) && Number(rank) <= Number(high);
  });
}

function searchable(markup) {
  const named = { amp: "&", lt: "<", gt: ">", nbsp: "\u00a0" };
  return markup
    .replace(/<details class="stack"[^]*?<\/details>/, "")
    .replace(/<(dt|summary)>[^<]*|<[^>]*>/g, "")
    .replace(/&(?:#(\d+)|(\w+));/g, (_, code, name) => named[name] ?? String.fromCodePoint(code))
    .toLowerCase();
}

function setUpFindings(list) {
  const page = Number(list.dataset.page);
  const entries = Array.from(list.children, (holder) => ({
    ...holder.dataset,
    markup: holder.innerHTML,
  }));
  const controls = ["text", "rule", "file", "rank"].map(byId).filter(Boolean);
  const textOf = (entry) => (entry.text ??= searchable(entry.markup));
  const chosen = () => JSON.stringify(controls.map((control) => control.value));
  let matches = entries;
  let applied;

  function showUpTo(count) {
    while (list.children.length > count) list.lastElementChild.remove();
    const added = matches.slice(list.children.length, count);
    list.insertAdjacentHTML("beforeend", added.map((entry) => entry.markup).join(""));
    const shown = list.children.length;
    const isFiltered = matches.length < entries.length;
    const of = isFiltered ? ` that match, out of ${grouped(entries.length)}` : "";
    byId("more").hidden = shown === matches.length;
    byId("status").textContent =
      shown === entries.length ? ""
      : shown ? `Showing ${grouped(shown)} of ${grouped(matches.length)}${of}`
      : "No finding matches these filters";
  }

  function filter() {
    applied = chosen();
    const [text, rule, file, rank] = controls.map((control) => control.value);
    const terms = text.toLowerCase().split(/\s+/).filter(Boolean);
    matches = entries.filter(
      (entry) =>
        (!rule || entry.rule === rule) &&
        (!file || entry.file === file) &&
        (!rank || hasRank(entry.ranks, rank)) &&
        terms.every((term) => textOf(entry).includes(term)),
    );
    list.replaceChildren();
    showUpTo(page);
  }

  byId("filters").addEventListener("input", filter);
  // On Back, a browser may set the controls without telling anyone.
  for (const name of ["pageshow", "popstate"]) {
    addEventListener(name, () => setTimeout(() => applied === chosen() || filter()));
  }
  byId("clear").addEventListener("click", () => {
    for (const control of controls) control.value = "";
    filter();
  });
  byId("more").addEventListener("click", () => {
    const shown = list.children.length;
    showUpTo(shown + Math.min(Math.max(shown, 4 * page), 20 * page));
    list.children[shown].focus();
  });
  // A rule's link leads to its opened text.
  list.addEventListener("click", ({ target }) => {
    if (target.hash) byId(target.hash.slice(1)).parentElement.open = true;
  });
  addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.ctrlKey || event.metaKey) return;
    if (event.target.matches("input, select")) return;
    event.preventDefault();
    byId("text").focus();
  });
  addEventListener("beforeprint", () => {
    const shown = list.children.length;
    showUpTo(Math.max(shown, PRINTED));
    addEventListener("afterprint", () => showUpTo(shown), { once: true });
  });
  filter();
}

function setUpCharts(select) {
  select.addEventListener("input", () => {
    const charts = Array.from(document.querySelectorAll(".chart"));
    for (const chart of charts) {
      chart.hidden = Boolean(select.value) && !hasRank(chart.dataset.ranks, select.value);
      if (select.value && !chart.hidden) chart.open = true;
    }
    const others = byId("other-charts");
    if (others) others.open = others.firstElementChild.hidden = Boolean(select.value);
    const isEmpty = charts.every((chart) => chart.hidden);
    byId("no-chart").textContent = isEmpty ? "This rank changed no flag and set no seed." : "";
  });
}

function withStorage(use) {
  try {
    use(localStorage);
  } catch {
    // A sandboxed page has none, and its choice lasts until it is closed.
  }
}

function setUpTheme(button) {
  const system = matchMedia("(prefers-color-scheme: dark)");
  const root = document.documentElement;
  const isDark = () => (root.dataset.theme ? root.dataset.theme === "dark" : system.matches);
  const reflect = () => button.setAttribute("aria-pressed", isDark());
  button.addEventListener("click", () => {
    root.dataset.theme = isDark() ? "light" : "dark";
    withStorage((storage) => storage.setItem(THEME, root.dataset.theme));
    reflect();
  });
  withStorage((storage) => {
    if (storage.getItem(THEME)) root.dataset.theme = storage.getItem(THEME);
  });
  system.addEventListener("change", reflect);
  reflect();
}

// On paper nothing can be opened.
function openForPrint() {
  const closed = document.querySelectorAll("details:not([open], .stack, #other-charts)");
  for (const details of closed) details.open = true;
  const close = () => closed.forEach((details) => (details.open = false));
  addEventListener("afterprint", close, { once: true });
}

for (const control of document.querySelectorAll(".filters, #theme")) control.hidden = false;
if (byId("list")) setUpFindings(byId("list"));
if (byId("chart-rank")) setUpCharts(byId("chart-rank"));
setUpTheme(byId("theme"));
addEventListener("beforeprint", openForPrint);
