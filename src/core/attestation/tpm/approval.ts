import { type Static, Type } from '@sinclair/typebox';

import { AcleError } from '../../errors/errors.js';
import { digestJson } from '../../json/digest.js';
import type { Home } from '../../storage/home.js';
import { Records } from '../../storage/records.js';
import { quote } from '../../text/text.js';
import { Enrolment, Enrolments } from './enrolment-file.js';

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
