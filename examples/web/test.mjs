// Drives the page in headless Chromium, and runs conformance files there. scripts/test-web starts it.

import { readFile } from "node:fs/promises";
import { createServer } from "node:http";
import { createRequire } from "node:module";
import { basename, extname, join } from "node:path";

const [work, executablePath, ...files] = process.argv.slice(2);
const { chromium } = createRequire(join(work, "tools/"))("playwright-core");
const TYPES = { ".html": "text/html", ".js": "text/javascript", ".wasm": "application/wasm" };
let [passed, failed] = [0, 0];

function check(name, holds) {
  if (!holds) console.log(`FAILED ${name}`);
  holds ? passed++ : failed++;
}

const server = createServer(async (request, response) => {
  const name = basename(request.url) || "index.html";
  const body = await readFile(join(work, "site", name)).catch(() => null);
  response.writeHead(body ? 200 : 404, { "content-type": TYPES[extname(name)] ?? "text/plain" }).end(body);
});
await new Promise((resolve) => server.listen(0, "127.0.0.1", resolve));
const quiet = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"];
const args = [...quiet, "--enable-unsafe-webgpu", "--use-webgpu-adapter=swiftshader", "--disable-gpu-watchdog"];
const browser = await chromium.launch({ executablePath, args });

async function open(prepare = () => {}) {
  const page = await browser.newPage({ viewport: { width: 900, height: 860 } });
  page.setDefaultTimeout(900_000);
  page.on("pageerror", (error) => check(`the page threw ${error.stack}`, false));
  await page.addInitScript(prepare);
  await page.goto(`http://127.0.0.1:${server.address().port}/`);
  await page.waitForSelector("#toggle:enabled, #problem:visible");
  return page;
}

async function training(page) {
  const stepsDone = async () => Number(/Step (\d+)/.exec(await page.textContent("#status"))?.[1] ?? 0);
  const until = async (condition, argument) => {
    await page.waitForFunction(`!problem.hidden || (${condition})(document.getElementById("status").textContent, ${argument})`);
    if (await page.isVisible("#problem")) throw new Error(await page.textContent("#problem"));
  };
  await until(() => true);
  console.log(await page.textContent("#status"));
  await page.click("text=Start");
  await until((status) => /Step (\d+)/.exec(status)?.[1] >= 40);
  await page.click("text=Stop");
  await page.waitForSelector("#toggle:enabled");
  const [steps, status, accuracy] = [await stepsDone(), await page.textContent("#status"), await page.textContent("#accuracy")];
  console.log(status, accuracy);
  check("the loss has fallen from 2.3", Number(/loss (.*)/.exec(status)[1]) < 1.2);
  check("most predictions are right", Number(/\d+/.exec(accuracy)) > 120);
  check("the curve has every step", (await page.getAttribute("polyline", "points")).split(" ").length === steps);
  await page.screenshot({ path: join(work, "training.png") });
  check("it has stopped", (await stepsDone()) === steps);
  await page.click("text=Start");
  await until((status, steps) => /Step (\d+)/.exec(status)[1] > steps, steps);
  await page.click("text=Stop");
}

async function inModule(page, name, ...values) {
  const lines = await page.evaluate(async ([name, values]) => (await import("./rushlight_web.js"))[name](...values), [name, values]);
  check(`${name} has checks`, lines.length > 0);
  lines.forEach((line) => check(line, line === ""));
  return `${lines.filter((line) => line === "").length} of ${lines.length}`;
}

try {
  const bare = await open(() => delete Navigator.prototype.gpu);
  check("a browser without WebGPU is told so", (await bare.textContent("#problem")).includes("no WebGPU"));
  const refusal = await bare.evaluate(async () => {
    const module = await import("./rushlight_web.js");
    return module.default().then(module.Trainer.open).catch((error) => error.message);
  });
  check("and the library gives an error there", String(refusal).includes("no WebGPU"));
  await bare.screenshot({ path: join(work, "missing.png") });

  const page = await open();
  await training(page);
  console.log("blocking calls, files and pacing:", await inModule(page, "platform"));
  const models = await readFile(new URL("../../crates/onnx/tests/fixtures/cases.zip", import.meta.url));
  console.log("ONNX models from bytes:", await inModule(page, "onnx", new Uint8Array(models)));
  for (const file of files) {
    for (const forGpus of [false, true]) {
      const tally = await inModule(page, "conformance", file, await readFile(file, "utf8"), forGpus);
      console.log(`${basename(file)}, with the kernels ${forGpus ? "for GPUs" : "that are chosen"}: ${tally}`);
    }
  }
} catch (error) {
  check(error.stack, false);
}
await browser.close();
server.close();
console.log(`${passed} passed, ${failed} failed`);
process.exitCode = failed > 0 ? 1 : 0;
