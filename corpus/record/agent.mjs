// A LangGraph agent with one tool. It holds no tracing code: the environment turns that on.
// Usage: node agent.mjs THREAD PROMPT...
import { tool } from "@langchain/core/tools";
import { MemorySaver } from "@langchain/langgraph";
import { createReactAgent } from "@langchain/langgraph/prebuilt";
import { ChatOpenAI } from "@langchain/openai";
import { z } from "zod";

/**
 * @param {{ parcel: string }} input
 * @returns {string}
 */
function trackParcel({ parcel }) {
  return JSON.stringify({ parcel, status: "held", depot: "Malmö", reason: "label unreadable" });
}

const agent = createReactAgent({
  llm: new ChatOpenAI({ model: "scripted-1" }),
  tools: [
    tool(trackParcel, {
      name: "track_parcel",
      description: "Look up where a parcel is.",
      schema: z.object({ parcel: z.string() }),
    }),
  ],
  prompt: "You help the customers of a parcel carrier. Answer in their language.",
  checkpointer: new MemorySaver(),
});

const [thread, ...prompts] = process.argv.slice(2);
for (const content of prompts) {
  await agent.invoke(
    { messages: [{ role: "user", content }] },
    { configurable: { thread_id: thread } },
  );
}
