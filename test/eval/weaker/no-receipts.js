// Loaded into "acle connect" in the one mode that has no receipts, so that it asks for none.
import { HostCalls } from '../../../dist/src/core/host/calls.js';

const { begin } = HostCalls.prototype;

HostCalls.prototype.begin = function (facts, ...rest) {
  return begin.call(this, { ...facts, owesReceipt: false }, ...rest);
};
