import { readFile } from 'node:fs/promises';
import { resolve } from 'node:path';
import { decodeText, reasonOf } from '../../src/core/config/user-file.js';
import { AcleError } from '../../src/core/errors/errors.js';
import { own } from '../../src/core/json/json.js';
import type { Manifest } from '../../src/core/manifest/format.js';
import { follow, isWithinAny } from '../../src/core/platform/paths.js';
import { quote, suggest } from '../../src/core/text/text.js';
import type { HeldSecret } from '../guards/inspect/secrets.js';
import type { LaunchedSource } from '../instances/server.js';
import { systemPaths } from '../sandbox/system.js';
import { givenPaths, type ServerSettings, type TargetSettings } from './settings.js';
import { placeholderOf } from './target.js';

/** A shorter value could not be taken out of answers without spoiling them. */
const SHORTEST = 6;
const LONGEST = 16 * 1024;

/** The values of a manifest's secrets. @throws if one is missing, or the server could read it */
export async function loadSecrets(
  settings: TargetSettings & Pick<ServerSettings, 'perUser'>,
  manifest: Manifest,
  source: Pick<LaunchedSource, 'env' | 'sandbox'>,
): Promise<HeldSecret[]> {
  const { secrets = {} } = manifest.server ?? {};
  const stray = Object.keys(settings.secretFiles ?? {}).find((name) => !own(secrets, name));
  if (stray !== undefined) {
    const advice = suggest(stray, Object.keys(secrets)) || ' Declare it under server.secrets.';
    throw new AcleError('usage', `The manifest has no secret ${quote(stray)}.${advice}`);
  }
  if (source.sandbox === 'unconfined') return checkHandedOver(settings, Object.keys(secrets));
  const held: HeldSecret[] = [];
  for (const [name, secret] of Object.entries(secrets)) {
    if (settings.perUser?.secrets.includes(name)) {
      // Until a caller's own value is put in, the placeholder stands for itself.
      held.push({ ...secret, name, value: placeholderOf(name), placeholder: placeholderOf(name) });
      continue;
    }
    const file = own(settings.secretFiles, name);
    if (file !== undefined && isVisible(file, settings, manifest)) {
      const cause = `The server could read ${quote(file, 400)}, which holds the secret ${name}.`;
      throw new AcleError('usage', `${cause} Move it out of the server's code and declared paths.`);
    }
    const value = await valueOf(name, file, settings);
    const twin = Object.entries(source.env).find(([, other]) => other.includes(value))?.[0];
    if (twin !== undefined || settings.command?.some((word) => String(word).includes(value))) {
      const place = twin === undefined ? 'its command' : `the variable ${twin}`;
      const cause = `The server would get the value of the secret ${name} in ${place}.`;
      throw new AcleError('usage', `${cause} Take it out of there.`);
    }
    held.push({ ...secret, name, value, placeholder: placeholderOf(name) });
  }
  return held;
}

/** With no sandbox the gate sees no request, so only the operator's own word hands a secret over. */
function checkHandedOver({ env }: TargetSettings, names: readonly string[]): [] {
  const name = names.find((it) => own(env, it) === undefined);
  if (name === undefined) return [];
  const cause = `With --unconfined the gate can't hold the secret ${name} for the server.`;
  const advice = `Leave out --unconfined, or hand the value over with --env ${name}.`;
  throw new AcleError('assurance_too_low', `${cause} ${advice}`);
}

async function valueOf(
  name: string,
  file: string | undefined,
  settings: TargetSettings,
): Promise<string> {
  const given =
    file === undefined
      ? (own(settings.env, name) ?? own(process.env, name) ?? '')
      : await readSecretFile(name, file);
  const value = String(given).trim();
  if (value === '') {
    const cause = `The secret ${name} is ${file === undefined ? 'not set' : `empty in ${file}`}.`;
    const advice = `Set that variable for acle, or give --secret-file ${name}=PATH.`;
    throw new AcleError('input_unreadable', `${cause} ${advice}`, { secret: name });
  }
  checkSecretValue(name, value);
  return value;
}

function isVisible(file: string, settings: TargetSettings, manifest: Manifest): boolean {
  const { real } = follow(resolve(file));
  const declared = givenPaths(settings, manifest);
  const system = process.platform === 'linux' ? systemPaths() : [];
  const shared = [...declared, ...system].map((path) => follow(path).real);
  const isCode = manifest.workload?.files.some((name) => real.endsWith(`/${name}`)) ?? false;
  return isCode || isWithinAny(shared, real);
}

/** A failure leaves out the path, which may be the secret itself, given there by mistake. */
async function readSecretFile(name: string, file: string): Promise<string> {
  const bytes = await readFile(file).catch((error: unknown) => {
    const reason = reasonOf(error).replaceAll(file, 'PATH');
    const advice = `--secret-file ${name}=PATH takes a file that holds the value.`;
    throw new AcleError('input_unreadable', `Can't read the secret ${name}: ${reason}. ${advice}`);
  });
  const text = decodeText(bytes, file).trim();
  // Otherwise all of that would be sent as the value, and only the API's refusal would tell.
  const isAssignment = text.replace(/^export +/, '').split(/ *=/)[0] === name && text.includes('=');
  if (isAssignment || /^(["']).*\1$/.test(text)) {
    const extra = isAssignment ? 'its name' : 'quotes';
    const message = `The file of the secret ${name} has ${extra} in it. Leave only the value.`;
    throw new AcleError('input_invalid', message, { secret: name });
  }
  return text;
}

export function checkSecretValue(name: string, value: string): void {
  if (value.length < SHORTEST || value.length > LONGEST || /\p{Cc}|\p{Cs}/u.test(value)) {
    const cause = `The secret ${name} is not one line of ${SHORTEST} to ${LONGEST} characters.`;
    const advice = 'Correct it. What no header can carry belongs under server.env.';
    throw new AcleError('input_invalid', `${cause} ${advice}`, { secret: name });
  }
}
