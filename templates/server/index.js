#!/usr/bin/env node
import { McpServer } from '@modelcontextprotocol/sdk/server/mcp.js';
import { StdioServerTransport } from '@modelcontextprotocol/sdk/server/stdio.js';
import { z } from 'zod';

const server = new McpServer({ name: 'my-server', version: '0.1.0' });
const notes = new Map();
const reply = (text) => ({ content: [{ type: 'text', text }] });

// The annotations set each tool's risk in the drafted manifest: read-only is low, a write that
// destroys nothing is medium, and all else is high.
server.registerTool(
  'list_notes',
  { description: 'Lists the titles of the notes.', annotations: { readOnlyHint: true } },
  () => reply([...notes.keys()].join('\n')),
);

server.registerTool(
  'save_note',
  {
    description: 'Saves a note, replacing any with the same title.',
    inputSchema: { title: z.string(), text: z.string() },
  },
  ({ title, text }) => {
    notes.set(title, text);
    return reply(`Saved ${title}.`);
  },
);

await server.connect(new StdioServerTransport());
