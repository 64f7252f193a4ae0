import { existsSync } from 'node:fs';
import { readdir } from 'node:fs/promises';
import { join } from 'node:path';

import { type Static, Type } from '@sinclair/typebox';

import { isNewer, newerError, refuseNewerFile } from '../../config/format-version.js';
import { parseUserJson, readUserText } from '../../config/user-file.js';
import { AcleError } from '../../errors/errors.js';
import { digestJson } from '../../json/digest.js';
import { closed, Shape } from '../../json/shape.js';
import type { Home } from '../../storage/home.js';
import { Records } from '../../storage/records.js';
import { replaceFile } from '../../storage/write-file.js';
import { quote } from '../../text/text.js';
import { LAST_PCR, pcrsIn } from './pcrs.js';
import { attestationKey } from './public-area.js';
import { Base64 } from './quote.js';

export const FORMAT = 2;
/** Format 1 has exactly these PCRs, and format 2 whichever were chosen. */
const FORMAT_1_PCRS = '0,1,2,3,4,7,11';
const PCR_NAMES = Array.from({ length: LAST_PCR + 1 }, (_, pcr) => pcr);
const PcrValue = Type.String({ pattern: '^[0-9a-fA-F]{64}$' });

export const Enrolment = closed({
  format: Type.Union([Type.Literal(1), Type.Literal(FORMAT)]),
  /** What the operator calls this TPM. A local one goes by its TCTI. */
  names: Type.Array(Type.String()),
  key: Base64,
  endorsementKey: Base64,
  /** The authority that vouched for the TPM. Without one, it was trusted on first use. */
  maker: Type.Optional(Type.String()),
  enrolledAt: Type.String(),
  /** The reference values. */
  pcrs: Type.Record(Type.String({ pattern: `^(${PCR_NAMES.join('|')})$` }), PcrValue, {
    minProperties: 1,
    additionalProperties: false,
  }),
  /** The TPM called itself a simulator when it was enrolled. */
  simulated: Type.Optional(Type.Literal(true)),
});
export type Enrolment = Static<typeof Enrolment>;
const enrolmentShape = new Shape(Enrolment);

export const NO_BOOT_WARNING =
  'This TPM is simulated or measured no boot: its quotes prove nothing about the host.';

/** A TPM that measured no boot counts too, since its quotes show as little. */
export function isSimulated({ simulated, maker = '', pcrs }: Omit<Enrolment, 'names'>): boolean {
  const firmware = pcrs[0] === undefined ? Object.values(pcrs) : [pcrs[0]];
  return simulated ?? (/swtpm/i.test(maker) || firmware.every((value) => /^(0+|f+)$/i.test(value)));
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
    if (!enrolmentShape.matches(value)) throw damaged(path, enrolmentShape.explain(value));
    if (value.format === 1 && pcrsIn(value.pcrs).join() !== FORMAT_1_PCRS) {
      throw damaged(path, `its PCRs are not ${FORMAT_1_PCRS}`);
    }
    return value;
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

function damaged(path: string, fault: string): AcleError {
  const cause = `The TPM enrolment ${path} is damaged (${fault}).`;
  return new AcleError('input_invalid', `${cause} Correct it, or delete it to enrol again.`);
}

/*
 * A gate can't enrol a TPM by itself. If it could, a machine whose PCRs had changed would enrol a
 * second key, and whoever took the gate's key would enrol a TPM of their own.
 */

const MAX_WAITING = 100;

const Waiting = Type.Object({ id: Type.String(), tpm: Type.Omit(Enrolment, ['names']) });
export type Waiting = Static<typeof Waiting>;
const waiting = new Records(['tpm', 'waiting'], Waiting);

/** Gives an id that covers the keys and the PCR values, so approving it approves exactly those. */
export async function holdForApproval(home: Home, tpm: Waiting['tpm']): Promise<string> {
  const { key, endorsementKey, pcrs, simulated } = tpm;
  const id = digestJson({ key, endorsementKey, pcrs, simulated }).slice(-32);
  if ((await waiting.list(home)).length >= MAX_WAITING) {
    const advice = "Approve some, or empty tpm/waiting in the Verifier's home.";
    throw new AcleError('limit_exceeded', `${MAX_WAITING} TPMs wait for approval. ${advice}`);
  }
  await waiting.put(home, id, { id, tpm });
  return id;
}

export function awaitingApproval(home: Home): Promise<Waiting[]> {
  return waiting.list(home);
}

/** Enrols a waiting TPM. If it was enrolled before, the new PCR values replace the old. */
export async function approveEnrolment(home: Home, id: string, name = id): Promise<Enrolment> {
  const request = await waiting.get(home, id);
  if (!request) {
    const advice = 'Run "acle verifier approve" in the Verifier\'s home to list those that do.';
    throw new AcleError('usage', `No TPM waits under the id ${quote(id)}. ${advice}`);
  }
  const enrolment = { ...request.tpm, names: [name] };
  await (await Enrolments.open(home)).put(enrolment);
  await waiting.remove(home, id);
  return enrolment;
}
