import init, { Trainer } from "./rushlight_web.js";

const SIDE = 28, SHOWN = 16, TESTED = 200, STEPS_BETWEEN_TESTS = 20;
const element = (id) => document.getElementById(id);
const losses = [];
let isRunning = false;

function complain(message) {
  Object.assign(element("problem"), { hidden: false, textContent: message });
  document.querySelector("main").hidden = losses.length === 0;
  element("toggle").disabled = true;
}

function drawCurve() {
  const top = Math.ceil(losses.reduce((most, loss) => Math.max(most, loss), 2.5)), steps = Math.max(50, losses.length);
  const x = (step) => 30 + (760 * step) / steps, y = (loss) => 175 - (165 * loss) / top;
  const levels = [0, 1, 2, 3].map((third) => (top * third) / 3).map(
    (loss) => `<line x1="30" x2="790" y1="${y(loss)}" y2="${y(loss)}"/><text y="${y(loss) + 4}">${loss.toFixed(1)}</text>`,
  );
  element("curve").innerHTML = `${levels.join("")}<text x="790" y="195" text-anchor="end">step ${steps}</text>
    <polyline points="${losses.map((loss, step) => `${x(step + 1)},${y(loss)}`).join(" ")}"/>`;
}

function addPicture(pixels) {
  const figure = element("sheet").appendChild(document.createElement("figure"));
  figure.innerHTML = `<canvas width="${SIDE}" height="${SIDE}"></canvas><figcaption></figcaption>`;
  const colours = new Uint8ClampedArray([...pixels].flatMap((grey) => [grey, grey, grey, 255]));
  figure.firstChild.getContext("2d").putImageData(new ImageData(colours, SIDE), 0, 0);
}

async function test(trainer) {
  const [classes, predictions] = [Trainer.classes(), await trainer.predict(TESTED)];
  const isRight = (index) => predictions[index] === trainer.label(index);
  element("accuracy").textContent = `(${[...predictions.keys()].filter(isRight).length} of ${TESTED} right)`;
  document.querySelectorAll("figcaption").forEach((caption, index) => {
    caption.className = isRight(index) ? "" : "wrong";
    caption.innerText = classes[predictions[index]] + (isRight(index) ? "" : `\nis ${classes[trainer.label(index)]}`);
  });
}

async function train(trainer) {
  while (isRunning) {
    losses.push(await trainer.step());
    element("status").textContent = `Step ${losses.length}, loss ${losses.at(-1).toFixed(3)}`;
    drawCurve();
    if (losses.length % STEPS_BETWEEN_TESTS === 0 || !isRunning) await test(trainer);
  }
}

async function main() {
  if (!(await navigator.gpu?.requestAdapter({ powerPreference: "high-performance" }))) {
    const cause = isSecureContext ? "This browser has no WebGPU, or has it switched off." : "WebGPU needs https or localhost.";
    return complain(`${cause}\nThis page needs it to train. A current Chrome, Edge, Firefox or Safari has it on most systems.`);
  }
  await init();
  const [trainer, toggle] = [await Trainer.open(), element("toggle")];
  for (let index = 0; index < SHOWN; index++) addPicture(trainer.pixels(index));
  drawCurve();
  await test(trainer);
  element("status").textContent = `Ready on ${trainer.adapter()}`;
  for (;;) {
    Object.assign(toggle, { disabled: false, textContent: "Start" });
    await new Promise((resolve) => (toggle.onclick = resolve));
    [isRunning, toggle.textContent] = [true, "Stop"];
    toggle.onclick = () => ([isRunning, toggle.disabled] = [false, true]);
    await train(trainer);
  }
}

main().catch((error) => complain(`It has stopped: ${error.message}`));
