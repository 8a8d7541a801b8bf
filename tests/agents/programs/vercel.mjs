// Arguments: loop, stream or chat; openai or anthropic; a model.
import { anthropic } from "@ai-sdk/anthropic";
import { openai } from "@ai-sdk/openai";
import { generateText, stepCountIs, streamText, tool } from "ai";
import { z } from "zod";

const [task, maker, name] = process.argv.slice(-3);
const model = { anthropic, openai }[maker](name);

const fare = tool({
  description: "The fare to a stop.",
  inputSchema: z.object({ stop: z.string() }),
  execute: async ({ stop }) => `The fare to ${stop} is $2.`,
});
const loop = { model, tools: { fare }, stopWhen: stepCountIs(10), prompt: "What are the fares?" };

if (task === "loop") {
  console.log((await generateText(loop)).text);
} else if (task === "stream") {
  console.log(await streamText(loop).text);
} else {
  const messages = [];
  for (let turn = 0; turn < 20; turn++) {
    messages.push({ role: "user", content: "hi" });
    const result = streamText({ model, messages });
    console.log(await result.text);
    messages.push(...(await result.response).messages);
  }
}
