const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const entries = all("details");
const filter = document.getElementById("filter");
const targetOf = (link) => document.getElementById(link.getAttribute("href").slice(1));

// Every word of the filter must match. * and ? are wildcards.
function patternOf(word) {
  const literal = word.replace(/[.+^$|(){}[\]\\]/g, "\\$&");
  return new RegExp(literal.replace(/\*+/g, "\\S*").replace(/\?/g, "\\S"), "i");
}

function update() {
  const patterns = filter.value.split(/\s+/).filter(Boolean).map(patternOf);
  const wanted = all("[aria-pressed=true]").map((button) => button.dataset.tag);
  for (const entry of entries) {
    const { name, words, tags } = entry.dataset;
    const isTagged = !wanted.length || tags.split(" ").some((tag) => wanted.includes(tag));
    entry.hidden = !isTagged || !patterns.every((pattern) => pattern.test(`${name} ${words}`));
  }
  for (const section of all("section")) {
    section.hidden = all("details", section).every((entry) => entry.hidden);
  }
  for (const link of all(".chart a, .overview a")) {
    link.style.display = targetOf(link).hidden ? "none" : "";
  }
  const shown = entries.filter((entry) => !entry.hidden).length;
  document.getElementById("shown").value =
    shown < entries.length ? `${shown} of ${entries.length}` : "";
  document.getElementById("nothing").hidden = shown > 0;
  for (const card of all(".chart, .overview")) card.hidden = shown === 0;
}

filter.addEventListener("input", update);
for (const button of all("[data-tag]")) {
  button.addEventListener("click", () => {
    button.setAttribute("aria-pressed", button.getAttribute("aria-pressed") !== "true");
    update();
  });
}
for (const [id, open] of [["expand", true], ["collapse", false]]) {
  document.getElementById(id).addEventListener("click", () => {
    for (const entry of entries) entry.open = open && !entry.hidden;
  });
}
for (const dot of all(".chart a")) {
  dot.addEventListener("click", () => (targetOf(dot).open = true));
}
