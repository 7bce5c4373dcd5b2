import { get } from "./api.js";
import { startChat } from "./chat.js";
import { startComposer } from "./composer.js";
import { byId, element, updateChildren } from "./dom.js";
import { drawRig, drawRigProblem } from "./rig.js";

const POLL_MS = 1000;
const POLLS_PER_LISTING = 30;

// The user's choice stays. Until there is one, a loaded model comes first.
function offerModels(names, loaded) {
  const picker = byId("model");
  const chosen = [picker.value, ...loaded].find((name) => names.includes(name)) ?? names[0];
  const options = names.map((name) => element("option", { value: name }, name));
  updateChildren(picker, options);
  if (picker.value !== chosen) picker.value = chosen;
  picker.hidden = names.length < 2;
  byId("model-name").textContent = names.length === 1 ? chosen : "";
}

async function watchServer() {
  for (let polls = 0; ; await new Promise((resolve) => setTimeout(resolve, POLL_MS))) {
    if (document.hidden) continue;
    try {
      const rig = await get("rig");
      drawRig(rig);
      if (polls % POLLS_PER_LISTING === 0) {
        // The list may be refused while a model loads, which the map then shows.
        const list = await get("v1/models").catch(() => null);
        if (!list) continue;
        offerModels(list.data.map(({ id }) => id), rig.models.map(({ name }) => name));
      }
      polls++;
    } catch (error) {
      drawRigProblem(error.message);
      polls = 0;
    }
  }
}

const toggle = byId("show-rig");
toggle.onclick = () => (toggle.ariaPressed = document.body.classList.toggle("showing-rig"));
startComposer();
startChat();
watchServer();
