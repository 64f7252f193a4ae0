import {
  isArray,
  isNumber,
  isObject,
  type Json,
  type JsonObject,
  own,
  stringifyJson,
} from '../../../src/core/json/json.js';
import type { Manifest } from '../../../src/core/manifest/format.js';
import { isAmong } from '../../../src/core/manifest/inspection.js';
import { findValues } from '../../../src/core/policy/value-bound.js';
import { printable } from '../../../src/core/text/text.js';
import { folded, Marks, piecesOf } from './marks.js';
import { asBytes, readingsOf } from './readings.js';

/** Pieces outlast their call, since a server could keep a value and send it during the next. */
const REMEMBERED = 100_000;
const LINE_BYTES = 64 * 1024;

/** Where alone some of a tool's arguments may go. */
export interface Flow {
  /** In words, such as `the argument /body of comment`. */
  readonly what: string;
  readonly pointer: string;
  readonly only: readonly string[];
}

export interface Arguments {
  readonly tool: string;
  readonly arguments: JsonObject;
}

/** The restricted values that one instance has been given. */
export class Flows {
  readonly #byTool = new Map<string, Flow[]>();
  readonly #noted = new Set<Flow>();
  #marks: Marks<Flow> | undefined;

  constructor({ server, tools }: Manifest) {
    for (const [tool, { flows = {}, data = [] }] of Object.entries(tools)) {
      const ofArguments = Object.entries(flows).map(([pointer, only]) => {
        return { what: printable(`the argument ${pointer} of ${tool}`), pointer, only };
      });
      const ofClasses = data.flatMap((name) => {
        const only = own(server?.flows, name);
        return only ? { what: printable(`${name} data given to ${tool}`), pointer: '', only } : [];
      });
      this.#byTool.set(tool, [...ofArguments, ...ofClasses]);
    }
  }

  /** Whether the instance has been given anything that may not go there. */
  restricts(endpoint: string): boolean {
    return [...this.#noted].some(({ only }) => !isAmong(endpoint, only));
  }

  note(call: Arguments): void {
    for (const flow of this.#byTool.get(call.tool) ?? []) {
      for (const piece of valuesAt(call, flow.pointer).flatMap(piecesOf)) {
        (this.#marks ??= new Marks()).add(piece, flow);
        this.#noted.add(flow);
      }
    }
  }

  /** For a moment when no call runs, so that a running call's values are never the ones to go. */
  forgetOldest(): void {
    if (this.#marks && this.#marks.size > 2 * REMEMBERED) this.#marks.keepNewest(REMEMBERED);
  }

  /** The flow that forbids something in these bytes to go to the endpoint. */
  breachIn(reading: Buffer, endpoint: string, running: readonly Arguments[]): Flow | undefined {
    const forbids = ({ only }: Flow): boolean => !isAmong(endpoint, only);
    let free: string | undefined;
    for (const [piece, flows] of this.#marks?.find(reading) ?? []) {
      const flow = [...flows].find(forbids);
      if (flow === undefined) continue;
      // The caller may itself have put the same text into an argument that can go there.
      free ??= folded(asBytes(running.flatMap((it) => this.#free(it, forbids)).join('\0')));
      if (!free.includes(piece)) return flow;
    }
    return undefined;
  }

  /** Whether a request's line may hold a restricted value, wherever that may go. */
  mayBeIn(line: string): boolean {
    const marks = this.#marks;
    try {
      const readings = marks ? [...readingsOf(Buffer.from(line, 'latin1'), LINE_BYTES)] : [];
      return readings.some((reading) => marks?.find(reading).size);
    } catch {
      return true;
    }
  }

  #free(call: Arguments, forbids: (flow: Flow) => boolean): string[] {
    const flows = (this.#byTool.get(call.tool) ?? []).filter(forbids);
    const held = new Set(flows.flatMap(({ pointer }) => valuesAt(call, pointer)));
    return valuesAt(call, '').filter((value) => !held.has(value));
  }
}

function valuesAt(call: Arguments, pointer: string): string[] {
  return findValues(call.arguments, pointer).flatMap(({ value }) => leavesOf(value));
}

function leavesOf(value: Json | undefined): string[] {
  if (isArray(value) || isObject(value)) return Object.values(value).flatMap(leavesOf);
  if (isNumber(value)) return [stringifyJson(value)];
  if (typeof value !== 'string') return [];
  // A form and an email write every line break as CRLF, and a text file may lose the CR.
  return [...new Set([value, value.replace(/\r?\n|\r/g, '\r\n'), value.replace(/\r\n?/g, '\n')])];
}
