"use strict";
const { charts, episodes } = JSON.parse(document.getElementById("data").textContent);
const filters = document.getElementById("filters");
const PAGE = 25;
const OUTCOMES = {
  "": () => true,
  right: (each) => each.correct,
  wrong: (each) => !each.correct,
  invalid: (each) => !each.valid,
  flagged: (each) => each.weight < 1,
};
let limit = PAGE;

const chosenRuns = () =>
  new Set([...document.querySelectorAll("#runs :checked")].map((box) => box.value));
const stage = (episode) => (episode.step === null ? "Test" : `Step ${episode.step}`);

// Strings become text nodes, so nothing from a model or a passage is read as markup.
function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

function drawCharts() {
  const runs = chosenRuns();
  document.querySelectorAll(".plot").forEach((place, number) => {
    const { data, layout } = charts[number];
    const traces = data.filter((trace) => !trace.meta || runs.has(trace.meta));
    const look = { showlegend: false, margin: { l: 52, r: 10, t: 8, b: 46 }, hoverlabel: { namelength: -1 } };
    Plotly.react(place, traces, { ...look, ...layout }, { responsive: true, displayModeBar: false });
  });
}

function view(episode) {
  const outcome = episode.correct ? "right" : "wrong";
  const facts = [
    `gold: ${episode.answers.join(" | ")}`,
    `reward ${episode.reward.toFixed(2)}`,
    episode.confidence !== null && `confidence ${episode.confidence.toFixed(2)}`,
    `weight ${episode.weight}`,
    `${episode.tokens} tokens`,
    episode.ending.replaceAll("_", " "),
  ];
  return element("details", "",
    element("summary", "",
      element("span", outcome, outcome),
      element("span", "", episode.question),
      element("span", "", episode.answer ?? "—"),
      element("small", "", `${episode.run} · ${stage(episode)}`)),
    element("p", "note", facts.filter(Boolean).join(" · ")),
    ...episode.parts.map(([author, text]) => element("div", `part ${author}`, text.trim())));
}

function listEpisodes() {
  const { text, step, outcome, count } = filters.elements;
  const runs = chosenRuns();
  const wanted = text.value.toLowerCase();
  const found = episodes.filter((each) =>
    runs.has(each.run) && OUTCOMES[outcome.value](each) &&
    ["", stage(each)].includes(step.value) && each.searched.includes(wanted));
  count.value = `${found.length} of ${episodes.length}`;
  document.getElementById("episodes").replaceChildren(...found.slice(0, limit).map(view));
  document.getElementById("more").hidden = found.length <= limit;
}

for (const each of episodes) {
  each.searched = `${each.question}\n${each.parts.map(([, text]) => text).join("")}`.toLowerCase();
}
const byStep = episodes.toSorted((a, b) => a.step - b.step);
filters.elements.step.append(...[...new Set(byStep.map(stage))].map((name) => new Option(name)));
filters.onsubmit = (event) => event.preventDefault();
filters.oninput = () => { limit = PAGE; listEpisodes(); };
document.getElementById("more").onclick = () => { limit += 4 * PAGE; listEpisodes(); };
document.getElementById("runs").onchange = () => { drawCharts(); listEpisodes(); };
drawCharts();
listEpisodes();
