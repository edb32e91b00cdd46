// Asks once with the Node SDK's default settings, and prints the answer or the error.
import OpenAI from "openai";

const [baseURL, apiKey, model, streamed] = process.argv.slice(2);
const stream = JSON.parse(streamed);
const reply = await new OpenAI({ baseURL, apiKey }).chat.completions.create({
  model,
  stream,
  messages: [{ role: "user", content: "Hello" }],
});
for await (const part of stream ? reply : [reply]) console.log(JSON.stringify(part));
