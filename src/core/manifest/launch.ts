import { AcleError } from '../errors/errors.js';
import type { Manifest } from './format.js';
import { bindPaths, VARIABLE } from './paths.js';
import { variablesOf } from './variables.js';

/** The server's own arguments, with the operator's values in them. */
export function launchArguments(manifest: Manifest, vars: ReadonlyMap<string, string>): string[] {
  const kinds = variablesOf(manifest);
  const valueOf = (variable: string, name: string): string => {
    const value = kinds.get(name) === 'path' ? bindPaths([variable], vars)[0] : vars.get(name);
    if (value) return value;
    const cause = `The server's arguments need a value for ${variable}.`;
    throw new AcleError('usage', `${cause} Add --var ${name}=VALUE.`, { variable: name });
  };
  return (manifest.launch?.args ?? []).map((argument) => argument.replace(VARIABLE, valueOf));
}

/** The command line that installs and starts the release which a manifest names. */
export function launchCommand(
  manifest: Manifest,
  vars: ReadonlyMap<string, string>,
): string[] | undefined {
  const { launch } = manifest;
  if (launch === undefined) return undefined;
  const { registry, package: name, version, command } = launch;
  const start =
    registry === 'npm'
      ? ['npx', '--yes', '--package', `${name}@${version}`]
      : ['uvx', '--from', `${name}==${version}`];
  return [...start, command, ...launchArguments(manifest, vars)];
}
