import { existsSync } from 'node:fs';
import { readdir } from 'node:fs/promises';
import { join } from 'node:path';

import { type Static, Type } from '@sinclair/typebox';

import { AcleError } from '../../base/errors.js';
import { isNewer, newerError, refuseNewerFile } from '../../base/format-version.js';
import type { Home } from '../../base/home.js';
import { closed, Shape } from '../../base/shape.js';
import { parseUserJson, readUserText } from '../../base/user-file.js';
import { replaceFile } from '../../base/write-file.js';
import { attestationKey } from './public-area.js';
import { Base64, PCRS } from './quote.js';

const FORMAT = 1;
const PcrValue = Type.String({ pattern: '^[0-9a-fA-F]{64}$' });

export const Enrolment = closed({
  format: Type.Literal(FORMAT),
  /** What the operator calls this TPM. A local one goes by its TCTI. */
  names: Type.Array(Type.String()),
  key: Base64,
  endorsementKey: Base64,
  /** The authority that vouched for the TPM. Without one, it was trusted on first use. */
  maker: Type.Optional(Type.String()),
  enrolledAt: Type.String(),
  /** The reference values. */
  pcrs: closed(Object.fromEntries(PCRS.map((index) => [index, PcrValue]))),
});
export type Enrolment = Static<typeof Enrolment>;
const enrolmentShape = new Shape(Enrolment);

export const NO_BOOT_WARNING =
  'This TPM is simulated or measured no boot: its quotes prove nothing about the host.';

export function measuredNoBoot({ pcrs }: Enrolment): boolean {
  return /^0+$/.test(pcrs[0] ?? '');
}

/** The TPMs that a Verifier trusts: one file each, named by the attestation key's id. */
export class Enrolments {
  private constructor(readonly folder: string) {}

  static async open(home: Home): Promise<Enrolments> {
    return new Enrolments(await home.folder('tpm'));
  }

  /** Reads the file each time, so that deleting or editing it takes effect at the next quote. */
  async get(id: string): Promise<Enrolment | undefined> {
    const path = join(this.folder, `${id}.json`);
    if (!existsSync(path)) return undefined;
    const value = await parseUserJson(await readUserText(path, 'TPM enrolment'), path);
    if (isNewer(value, FORMAT)) throw newerError(path);
    if (enrolmentShape.matches(value)) return value;
    const cause = `The TPM enrolment ${path} is damaged (${enrolmentShape.explain(value)}).`;
    throw new AcleError('input_invalid', `${cause} Correct it, or delete it to enrol again.`);
  }

  async named(name: string): Promise<Enrolment | undefined> {
    const files = (await readdir(this.folder)).filter((file) => /^[0-9a-f]{64}\.json$/.test(file));
    const all = await Promise.all(files.map((file) => this.get(file.slice(0, 64))));
    return all.find((enrolment) => enrolment?.names.includes(name));
  }

  /** A TPM that is known under another name gains this one, and keeps its reference values. */
  async add(name: string, enrolled: Omit<Enrolment, 'names'>): Promise<Enrolment> {
    const { id } = attestationKey(enrolled.key);
    const known = await this.get(id);
    const enrolment = { ...(known ?? enrolled), names: [...(known?.names ?? []), name] };
    await this.put(enrolment);
    return enrolment;
  }

  async put(enrolment: Enrolment): Promise<void> {
    const path = join(this.folder, `${attestationKey(enrolment.key).id}.json`);
    await refuseNewerFile(path, FORMAT);
    await replaceFile(path, `${JSON.stringify(enrolment, null, 2)}\n`, 0o600);
  }
}
