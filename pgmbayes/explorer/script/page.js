// The page: it draws the cards, keeps the scenario, and shows the worker's answers as they come.

import { withFormulas } from "./families/formulas.js";
import { NumberCard, StatesCard, UtilityCard } from "./view/cards.js";
import { Details } from "./view/details.js";
import { byId, setAttributes, setClasses } from "./view/elements.js";
import { showCautions, showProblem, showScenario, showStatus } from "./view/messages.js";
import { Overview } from "./view/overview.js";
import { Scenario } from "./view/scenario.js";
import { LEGIBLE, Stage } from "./view/stage.js";
import { numberStyle } from "./view/words.js";

const PHONE = matchMedia("(max-width: 760px)");

const textOf = (id) => byId(id).textContent;

class Page {
  constructor() {
    const model = withFormulas(textOf("description"));
    Object.assign(this, { model, asked: 0, unknown: [] });
    const { variables, utilities, decisions, drivers } = model;
    const reach = ({ table }) => table.reduce((most, x) => Math.max(most, Math.abs(x)), 0);
    this.utilityStyle = numberStyle(Math.max(0, ...utilities.map(reach)));
    this.scenario = new Scenario(variables, () => this.ask(), model.causal);
    this.cards = [...variables, ...utilities].map((node, index) => {
      const Kind = node.table ? UtilityCard : node.edges ? NumberCard : StatesCard;
      return new Kind(node, index, this);
    });
    this.cards[model.subject]?.element.classList.add("target");
    this.focused = this.cards[model.subject ?? drivers[0]?.outcome ?? decisions[0]?.index];
    this.stage = new Stage(model.layout, this.cards);
    this.details = new Details(this);
    this.overview = drivers.length ? new Overview(this) : null;

    this.worker = new Worker(URL.createObjectURL(new Blob(["recorded", "worker"].map(textOf))));
    this.worker.onmessage = ({ data }) => data.id === this.asked && this.show(data);
    this.worker.onerror = ({ message }) => this.show({ done: true, problem: { failure: message } });
    this.worker.postMessage({ description: textOf("description"), packed: textOf("packed") });

    this.connectTools();
    this.connectSearch();
    this.connectSharing();
    byId("details").open = !PHONE.matches;
    const crowded = !model.causal || PHONE.matches || this.stage.fitting < LEGIBLE;
    this.firstView = this.overview && crowded ? "overview" : "network";
    this.open(location.hash);
    this.scenario.past = [];
    this.overview?.show(null, "Working out the answer…");
  }

  /** Return the link to what is on the screen, and make it the page's address. */
  updateLink() {
    const shown = { view: this.stage.view, focus: this.focused?.node.name ?? "" };
    const link = `${location.href.split("#")[0]}#${this.scenario.fragment(shown)}`;
    try {
      history.replaceState(null, "", link);
    } catch {
      // A preview in a sandboxed frame may not change its address. The page works without that.
    }
    return link;
  }

  /** Show what a link holds. A phone has little room for a network, and takes the list. */
  open(link) {
    const parts = new URLSearchParams(link.slice(link.indexOf("#") + 1));
    const unknown = this.scenario.open(parts);
    const known = ["network", "list", this.overview && "overview"];
    const view = known.find((own) => own && own === parts.get("view")) ?? this.firstView;
    const focused = this.cards.find(({ node }) => node.name === parts.get("focus")) ?? this.focused;
    this.focusOn(focused?.index, false);
    this.showAs(PHONE.matches && view === "network" ? "list" : view);
    this.ask();
    this.unknown = unknown;
  }

  ask() {
    const { findings, pinned, past } = this.scenario;
    const withheld = Object.keys(findings).filter((index) =>
      findings[index].states?.every((code) => this.model.variables[index].withheld?.includes(code)),
    );
    this.asked++;
    if (!withheld.length) this.worker.postMessage({ id: this.asked, findings, pinned });
    this.unknown = [];
    this.updateLink();
    setAttributes(document.querySelector("main"), { "aria-busy": true });
    setClasses(document.body, { stale: this.answers, comparing: pinned });
    byId("undo").disabled = !past.length;
    byId("clear").disabled = !Object.keys(findings).length;
    byId("pin").disabled = withheld.length > 0;
    this.stage.showFindings(findings);
    this.overview?.showFindings(findings);
    showScenario(this);
    if (withheld.length) this.show({ done: true, problem: { withheld } });
  }

  show(reply) {
    this.answers = reply.cards;
    for (const card of reply.cards ? this.cards : []) card.showAnswer(reply.cards[card.index]);
    this.details.show(this.focused, this.answers);
    this.overview?.show(this.answers);
    showProblem(this, reply.problem);
    showCautions(this, reply);
    showStatus(this, reply);
    setClasses(document.body, { stale: false, halted: reply.problem });
    setAttributes(document.querySelector("main"), { "aria-busy": !reply.done });
  }

  showAs(view) {
    this.stage.showAs(view);
    if (view === "network") this.stage.reveal(this.focused?.index);
    this.updateLink();
  }

  focusOn(index, opening = true) {
    this.focused = this.cards[index];
    for (const card of this.cards) setClasses(card.element, { focused: card === this.focused });
    byId("details").open ||= opening;
    this.details.show(this.focused, this.answers);
    if (this.answers) this.overview?.show(this.answers);
    this.updateLink();
  }

  goTo(index) {
    this.stage.reveal(index);
    this.cards[index].name.focus({ preventScroll: true });
  }

  connectTools() {
    const { scenario } = this;
    for (const mode of ["observe", "intervene"]) {
      byId(mode).onclick = () => {
        scenario.intervening = mode === "intervene";
        setAttributes(byId("observe"), { "aria-pressed": !scenario.intervening });
        setAttributes(byId("intervene"), { "aria-pressed": scenario.intervening });
      };
    }
    for (const view of ["overview", "network", "list"])
      byId(`as-${view}`).onclick = () => this.showAs(view);
    byId("undo").onclick = () => scenario.undo();
    byId("clear").onclick = () => scenario.change({ findings: {} });
    byId("pin").onclick = () => scenario.change({ pinned: scenario.findings });
    byId("unpin").onclick = () => scenario.change({ pinned: null });
    byId("back").onclick = () => scenario.change({ findings: scenario.pinned });
    PHONE.onchange = ({ matches }) => {
      byId("details").open = !matches;
      if (matches && this.stage.view === "network") this.showAs("list");
    };
    document.onkeydown = (event) => {
      if (event.target.matches("input:not([type=checkbox])")) return;
      if (event.key === "/") byId("search").select();
      else if (event.key === "z" && (event.ctrlKey || event.metaKey)) scenario.undo();
      else return;
      event.preventDefault();
    };
  }

  /** Typing shows the best match. Enter goes to it, and the arrow keys go on to the others. */
  connectSearch() {
    const box = byId("search");
    let found = [];
    box.oninput = () => {
      if (this.stage.view === "overview") this.showAs("list");
      found = this.stage.search(box.value);
      byId("found").textContent = box.value.trim() && `${found.length || "None"} found`;
      if (box.value.trim() && found.length) this.stage.reveal(found[0].index);
    };
    box.onkeydown = (event) => {
      if (event.key !== "Enter" || !found.length) return;
      event.preventDefault();
      this.goTo(found[0].index);
    };
  }

  connectSharing() {
    addEventListener("hashchange", () => this.open(location.hash));
    byId("share").onclick = () => {
      byId("link").value = this.updateLink();
      byId("copy").textContent = "Copy";
    };
    byId("copy").onclick = async () => {
      byId("link").select();
      const copying = navigator.clipboard?.writeText(byId("link").value).then(() => true);
      byId("copy").textContent = (await copying?.catch(() => false)) ? "Copied" : "Press Ctrl+C";
    };
    byId("opening").onsubmit = (event) => {
      event.preventDefault();
      this.open(byId("pasted").value.trim());
      byId("sharing").hidePopover();
    };
  }
}

new Page();
