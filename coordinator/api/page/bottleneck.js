// What limits a model's speed, judged by how much of the time each stage is in a step.

// Below this in all, the time goes between the stages rather than in them.
const MOSTLY_BUSY = 0.5;
// Stages whose loads are as close as this count as even.
const EVEN = 0.85;

const percent = (part) => `${Math.round(100 * part)}%`;

// `devices` are those of /rig, with unique names and recent loads. Returns a
// sentence or two, and the indices of the devices that they blame.
export function findBottleneck({ devices, links, running, waiting }) {
  // The members of a stage wait for each other within a step, so their loads
  // cannot tell them apart. An image encoder of its own is stage -1.
  const stages = [];
  devices.forEach(({ stage, load, part }, i) => {
    const entry = (stages[stage + 1] ??= { load: 0, members: [] });
    entry.members.push(i);
    // An expert host's load is that of all its stages.
    if (part !== "experts" && part !== "prompts") entry.load = Math.max(entry.load, load);
  });
  const [top, ...others] = stages.filter(Boolean).sort((a, b) => b.load - a.load);
  const total = others.reduce((sum, { load }) => sum + load, top?.load ?? 0);
  if (running === 0 && total < 0.05) return { text: "Idle.", blamed: [] };

  const queue = waiting > 0 ? ` Requests wait for a slot or for cache: ${waiting}.` : "";
  const verdict = (text, blamed = []) => ({ text: text + queue, blamed });
  if (total < MOSTLY_BUSY) {
    const remote = links.some(({ transport }) => transport === "grpc");
    const cause = remote && running > 0 ? " The network may be the limit." : "";
    return verdict(`The devices work only ${percent(total)} of the time.${cause}`);
  }

  const throttled = top.members.find((i) => devices[i].throttling);
  if (throttled !== undefined) {
    const { name, throttling } = devices[throttled];
    return verdict(`Bottleneck: ${name}, ${throttling}.`, [throttled]);
  }
  if (others.length > 0 && others.every(({ load }) => load >= EVEN * top.load)) {
    return verdict("No bottleneck: the stages take about equal time.");
  }
  const names = top.members.map((i) => devices[i].name).join(" with ");
  return verdict(`Bottleneck: ${names}, busy ${percent(top.load)} of the time.`, top.members);
}
