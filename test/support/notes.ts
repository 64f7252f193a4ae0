import { copyFileSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';

import { ROOT, type User } from './cli.js';

export const NOTES = ['--', 'node', 'notes.mjs'];

export function copyNotes(user: User) {
  copyFileSync(join(ROOT, 'test', 'support', 'servers', 'notes.mjs'), user.path('notes.mjs'));
}

/** Drafts `notes.json` for the notes server in this user's folder, and signs it. */
export async function signNotes(author: User, tools: Record<string, object> = {}) {
  copyNotes(author);
  const naming = ['--name', 'com.example/notes', '--out', 'notes.json'];
  await author.must(['manifest', 'init', ...naming, ...NOTES]);
  await amendNotes(author, tools);
}

/** Changes what those tools declare, and signs again. */
export async function amendNotes(author: User, tools: Record<string, object>, version = '1.0.0') {
  const manifest = JSON.parse(readFileSync(author.path('notes.json'), 'utf8'));
  for (const [name, terms] of Object.entries(tools)) Object.assign(manifest.tools[name], terms);
  writeFileSync(author.path('notes.json'), JSON.stringify({ ...manifest, version }));
  await author.must(['manifest', 'sign', 'notes.json']);
}

export async function trustAuthor(user: User, author: User) {
  writeFileSync(user.path('author.pem'), (await author.run(['key', 'show'])).stdout);
  await user.must(['trust', 'add', 'com.example/*', '--key', 'author.pem']);
}

/** Trusts the author, and accepts a copy of one of the author's manifests. */
export async function acceptFrom(user: User, author: User, file = 'notes.json') {
  for (const name of [file, `${file}.sigstore.json`]) {
    copyFileSync(author.path(name), user.path(name));
  }
  await trustAuthor(user, author);
  await user.must(['manifest', 'accept', file]);
}
