import type { AcleError } from '../../src/core/errors/errors.js';
import { isArray, isObject, type Json, type JsonObject } from '../../src/core/json/json.js';
import type { SavedFiles } from './saved-files.js';
import type { WriteGuard } from './write-guard.js';

const MAX_PATHS = 200;

/** What a sandbox does about the files that one call writes. */
export class CallFiles {
  readonly #since = Date.now();
  #running: ReturnType<WriteGuard['during']> | undefined;
  #failure: AcleError | undefined;

  constructor(
    private readonly args: JsonObject,
    private readonly saved: SavedFiles,
    private readonly guard: WriteGuard | undefined,
  ) {}

  /** Must settle before the server hears of the call. */
  resume(): Promise<unknown> | undefined {
    const mayBePath = (text: string): boolean => /^[^\n\0]{1,4096}$/.test(text);
    const paths = (): string[] => textsIn(this.args).filter(mayBePath).slice(0, MAX_PATHS);
    return (this.#running ??= this.guard?.during(paths));
  }

  /** Gives the failure that the call has earned, if it made a file that would run unconfined. */
  async pause(): Promise<AcleError | undefined> {
    const running = this.#running;
    this.#running = undefined;
    const failure = running && (await (await running)());
    return (this.#failure ??= failure);
  }

  /** Keeps what the call saved in a private folder, and adds to its result where that now is. */
  async keepSaved(result: JsonObject): Promise<JsonObject> {
    if (result['isError'] === true) return result;
    const [asked, said] = [(): string[] => textsIn(this.args), (): string[] => textsIn(result)];
    const text = await this.saved.keep(this.#since, asked, said);
    if (text === undefined) return result;
    const { content } = result;
    return { ...result, content: [...(isArray(content) ? content : []), { type: 'text', text }] };
  }
}

function textsIn(value: Json | undefined): string[] {
  if (typeof value === 'string') return [value];
  return isArray(value) || isObject(value) ? Object.values(value).flatMap(textsIn) : [];
}
