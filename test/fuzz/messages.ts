import assert from 'node:assert/strict';
import { isUtf8 } from 'node:buffer';

import fc from 'fast-check';
import { visit } from 'jsonc-parser';

import { stringifyJson } from '../../src/core/json/json.js';
import { parseJson, parseOutline } from '../../src/core/json/parse-json.js';
import { MalformedMessage, parseMessage, writeMessage } from '../../src/core/mcp/message.js';
import { splitLines } from '../../src/core/mcp/stdio.js';
import { anyNumber, byteMutants, mutants, pieces, target, unlessRefused } from './target.js';

const WORDS = [
  ...['"', '\\', '\\"', '\\\\', '\\u0061', '\\u0000', '\\ud800', ':', ',', '{', '}', '[', ']'],
  ...['"a":1,', '"__proto__":{},', '.0', 'e400', '-0', '9007199254740993', 'null', ' ', '\n'],
];

/** What jsonc-parser, which shares no code with acle or V8, sees in valid JSON. */
function secondReading(text: string) {
  const [open, numbers]: [Set<string>[], string[]] = [[], []];
  let repeats = false;
  visit(text, {
    onObjectBegin: () => void open.push(new Set()),
    onObjectEnd: () => void open.pop(),
    onObjectProperty(key) {
      repeats ||= open.at(-1)!.has(key);
      open.at(-1)!.add(key);
    },
    onLiteralValue(value, at, length) {
      if (typeof value === 'number') numbers.push(text.slice(at, at + length));
    },
  });
  return { repeats, numbers: numbers.sort() };
}

const emptied = (value: unknown) =>
  typeof value !== 'object' || value === null ? value : Array.isArray(value) ? [] : {};

const DOCUMENTS = [
  '{"a":1,"b":{"a":[1.0,2,{"aa":"x:y"}],"\\u0062":"\\\\"},"ab":"\\"a\\":"}',
  '[9007199254740993,-0,1e400,0.1,{"":true,"a":null},"1.0"]',
  '{"a":{"a":1},"aa":2,"b":3,"c":"é😀"}',
];

export const json = () =>
  target(mutants(DOCUMENTS, WORDS), (text) => {
    const parsed = unlessRefused(() => ({ value: parseJson(text) }), SyntaxError);
    const outline = unlessRefused(() => parseOutline(text), SyntaxError);
    const plain = unlessRefused(() => JSON.parse(text), SyntaxError);
    const second = plain === undefined ? undefined : secondReading(text);
    assert.equal(parsed !== undefined, second?.repeats === false);
    if (typeof plain === 'object' && plain !== null) {
      assert.deepEqual(Object.values(outline!), Object.values(plain).map(emptied));
    }
    if (parsed === undefined) return false;
    const written = stringifyJson(parsed.value);
    assert.deepEqual(JSON.parse(written), plain);
    assert.deepEqual(secondReading(written), second);
    return true;
  });

const MESSAGES = [
  '{"jsonrpc":"2.0","id":7,"method":"tools/call","params":{"name":"a","arguments":{"n":1.0}}}',
  '{"jsonrpc":"2.0","id":"7","result":{"text":"é\\n"}}\r\n{"jsonrpc":"2.0","method":"ping"}',
  '{"jsonrpc":"2.0","id":null,"error":{"code":-1}}',
  '{"jsonrpc":"2.0","id":1,"method":"m","params":{"name":"a","xName":"b"},"xMethod":"n"}',
].map((text) => Buffer.from(text));
const MEMBERS = ['"Name":"b",', '"name\\u0000":"b",', '"METHOD":"m",', '"id":8,', '"result":{},'];
const LINE_BYTES = 100;

/** A member as Go or C would find it: in any case, cut at a NUL, and the last one wins. */
const laxly = (object: object | undefined, name: string) =>
  Object.entries(object ?? {}).findLast(([key]) => key.split('\0')[0].toLowerCase() === name)?.[1];

function judgeLine(line: Buffer) {
  const message = unlessRefused(() => parseMessage(line), MalformedMessage);
  if (message === undefined) return false;
  const [sent, text] = [JSON.parse(`${line}`), writeMessage(message)];
  const forwarded = JSON.parse(text);
  assert(isUtf8(line) && sent.jsonrpc === '2.0' && !secondReading(`${line}`).repeats);
  assert.doesNotMatch(text, /[\r\n]/);
  for (const name of ['method', 'params', 'result', 'error']) {
    if (name === 'params' && message.kind === 'response') continue;
    assert.deepEqual(forwarded[name], laxly(sent, name) ?? undefined);
  }
  if (!forwarded.error) assert.deepEqual(forwarded.id, laxly(sent, 'id'));
  for (const name of ['name', 'arguments']) {
    assert.deepEqual(laxly(forwarded.params, name), forwarded.params?.[name]);
  }
  return true;
}

export const jsonRpc = () =>
  target(fc.tuple(byteMutants(MESSAGES, [...WORDS, ...MEMBERS]), anyNumber), ([bytes, cut]) => {
    const lines: (Buffer | null)[] = [];
    const handler = {
      line: (it: Buffer[]) => lines.push(Buffer.concat(it)),
      overflow: () => lines.push(null),
    };
    [...pieces(bytes, cut), Buffer.from('\n')].forEach(splitLines(LINE_BYTES, handler));
    const expected = bytes.toString('latin1').split('\n');
    assert.deepEqual(
      lines.map((line) => line && line.toString('latin1')),
      expected.filter((it) => it.length > 1).map((it) => (it.length > LINE_BYTES ? null : it)),
    );
    return lines.filter((line) => line && judgeLine(line)).length > 0;
  });
