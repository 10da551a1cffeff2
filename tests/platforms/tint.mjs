// Compiles WGSL with Tint, Chromium's compiler, through Dawn's null back end: `node tint.mjs FOLDER`, where FOLDER has the
// npm package webgpu. It reads paths, and answers each with a line: `ok`, or what is wrong.

import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { createInterface } from "node:readline";

const { create } = await import(createRequire(`${process.argv[2]}/`).resolve("webgpu"));
const gpu = create(["backend=null"]);
const device = await (await gpu.requestAdapter()).requestDevice();

for await (const path of createInterface({ input: process.stdin })) {
  device.pushErrorScope("validation");
  const module = device.createShaderModule({ code: readFileSync(path, "utf8") });
  device.createComputePipeline({ layout: "auto", compute: { module, entryPoint: "main" } });
  const error = await device.popErrorScope();
  console.log(error ? error.message.replace(/\s+/g, " ").slice(0, 400) : "ok");
}
// Dawn keeps Node running for as long as `gpu` is alive, and crashes if it is collected sooner.
globalThis.gpu = gpu;
process.exit(0);
