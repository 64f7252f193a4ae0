#!/usr/bin/env node
// Prints docs/reference/commands.md from the built commands. `npm run docs` saves it.
import { fileURLToPath } from 'node:url';

import { Plugin, settings } from '@oclif/core';

const INTRODUCTION = `<!-- Generated from the commands by "npm run docs". Don't edit it. -->

# Commands

\`\`\`sh
acle manifest sign --help        # what each flag means, with examples
source <(acle completion bash)   # or zsh, or fish
\`\`\`

Data goes to stdout, and everything else to stderr. With \`--json\`, stdout is one object with \`ok\`, and
[a code](errors.md) if that is false. A pipe gets a tool's text unchanged, apart from a final line break; a terminal
gets control characters as escapes. \`NO_COLOR\` turns colour off. A command that listens binds loopback by default,
accepts port 0, and prints its URL when it is ready. [The glossary](glossary.md) explains the terms.`;

async function loadCommands() {
  settings.enableAutoTranspile = false;
  const root = fileURLToPath(new URL('..', import.meta.url));
  const plugin = new Plugin({ root, type: 'core', ignoreManifest: true });
  await plugin.load();
  return Object.values(plugin.manifest.commands)
    .filter(({ hidden }) => !hidden)
    .sort((a, b) => (a.id < b.id ? -1 : 1));
}

function flagsOf(command) {
  return Object.values(command.flags).filter(({ name, hidden }) => !hidden && name !== 'json');
}

function hasAll(command, flags) {
  return flags.every(({ name, helpGroup }) => command.flags[name]?.helpGroup === helpGroup);
}

/** For each heading in --help, the set of flags whose listing here would repeat the most. */
function sharedGroups(commands) {
  const headings = new Set(commands.flatMap(flagsOf).map(({ helpGroup }) => helpGroup));
  const repeats = (flags) =>
    flags.length * (commands.filter((command) => hasAll(command, flags)).length - 1);
  return [...headings].filter(Boolean).flatMap((heading) => {
    const [flags] = commands
      .map((command) => flagsOf(command).filter(({ helpGroup }) => helpGroup === heading))
      .sort((a, b) => repeats(b) - repeats(a));
    return repeats(flags) > 0 ? [{ title: `${heading} flags`, flags }] : [];
  });
}

function commandItem(command, groups) {
  const args = Object.values(command.args).map(({ name, required }) =>
    required ? name.toUpperCase() : `[${name.toUpperCase()}]`,
  );
  const shared = groups.filter(({ flags }) => hasAll(command, flags));
  const sharedNames = shared.flatMap(({ flags }) => flags.map(({ name }) => name));
  const own = flagsOf(command).filter(({ name }) => !sharedNames.includes(name));
  const flags = [
    ...own.map(({ name }) => `\`--${name}\``),
    ...shared.map(({ title }) => `[${title}](#${title.toLowerCase().replaceAll(' ', '-')})`),
  ];
  const usage = [...command.id.split(':'), ...args].join(' ');
  return `- **\`${usage}\`**: ${command.summary.replace(/\.?$/, '.')} ${flags.join(', ')}`.trim();
}

function groupSection({ title, flags }) {
  const items = flags.map(
    ({ name, summary, description }) => `- \`--${name}\`: ${summary ?? description}`,
  );
  return `## ${title}\n\n${items.join('\n')}`;
}

const commands = await loadCommands();
const groups = sharedGroups(commands);
const list = commands.map((command) => commandItem(command, groups)).join('\n');
console.log([INTRODUCTION, list, ...groups.map(groupSection)].join('\n\n'));
