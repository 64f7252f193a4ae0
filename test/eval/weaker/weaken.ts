import { Instance, type InstanceOptions } from '../../../gate-runtime/instances/instance.js';
import type { Workload } from '../../../gate-runtime/workload/workload.js';
import { weakened } from './admit.js';
import { type Checks, FULL } from './modes.js';

const checksOf = (instance: Instance) => weakened.get(instance['options'].trust) ?? FULL;
const { appraisal, isUnchanged } = Object.getOwnPropertyDescriptors(Instance.prototype);

Instance.prototype.appraisal = function (maxAgeMs, arrivedAt) {
  const { cache, freshness } = checksOf(this);
  if (!cache) return appraisal.value!.call(this, -1, Infinity);
  return appraisal.value!.call(this, freshness ? maxAgeMs : Infinity, arrivedAt);
};

Instance.prototype.isUnchanged = function () {
  return checksOf(this).binding ? isUnchanged.value!.call(this) : this.isReady;
};

/** Takes from a gate the checks that it is not to have. `onDisk` gives the code as it is now. */
export function weaken(
  { trust, source }: InstanceOptions,
  has: Checks,
  onDisk: () => Promise<Workload>,
) {
  if (has === FULL) return;
  weakened.set(trust, has);
  if (has.appraisal || source.kind !== 'launched') return;
  const confirm = async () => {
    Object.assign(source.workload, await onDisk(), { confirm });
  };
  Object.assign(source.workload, { confirm });
}
