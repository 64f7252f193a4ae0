const STOPPING = ['SIGINT', 'SIGTERM'] as const;

/** Settles at the first Ctrl-C or SIGTERM. A second one ends the process at once, as usual. */
export function stopSignal(): Promise<NodeJS.Signals> {
  return new Promise((resolve) => {
    const stop = (signal: NodeJS.Signals): void => {
      for (const name of STOPPING) process.off(name, stop);
      resolve(signal);
    };
    for (const name of STOPPING) process.on(name, stop);
  });
}
