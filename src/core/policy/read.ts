import { faultError } from '../config/faults.js';
import { readYaml, type YamlFile } from '../config/yaml.js';
import { Shape } from '../json/shape.js';
import type { Manifest } from '../manifest/format.js';
import { fitFaults } from './fit.js';
import { type Owner, PolicyDocument } from './format.js';
import { policyFaults } from './lint.js';

/** Either owner's file is read by one shape, so that the other's section is named as such. */
const fileShape = new Shape(PolicyDocument);

/** Reads and checks a policy file. With no manifest, the names in it go unchecked. */
export async function readPolicy(
  path: string,
  owner: Owner,
  manifest: Manifest | undefined,
): Promise<YamlFile<PolicyDocument>> {
  const file = await readYaml(path, `${owner} policy`, fileShape);
  const [ownFault] = policyFaults(file.value, owner);
  const [fault] = ownFault || !manifest ? [ownFault] : fitFaults(file.value, manifest);
  if (fault) throw faultError('input_invalid', file.placeOf(fault.pointer), fault);
  return file;
}
