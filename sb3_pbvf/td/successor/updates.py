import math
import numpy as np
import torch as th
from torch import nn
from sb3_pbvf.td.buffer import Transitions
from sb3_pbvf.td.successor.knobs import K


def train(model, n_steps, update_policy):
    c, policy, rng, buffer, B = model.critic, model.policy, model.rng, model.replay_buffer, model.batch_size
    dist, network, theta = policy.action_dist, policy.network, policy.theta
    slow = c.slow
    online_w = [w for n, m in c.named_children() if n != "slow" for w in m.parameters()]
    slow_w = list(slow.parameters())
    published = theta.data.clone()
    theta.data += c.lead
    if K.decay:
        f = max((1 + model._n_critic_steps / K.decay) ** -0.5, 0.2)
        for o in policy.optimizer, c.optimizer:
            for g in o.param_groups: g["lr"] *= f
    def tensors(t): return Transitions(*(th.as_tensor(f) for f in t))
    share = th.as_tensor(np.where(model._perturber.is_last, c.unit, 1).astype(np.float32))
    left = n_steps
    while left > 0:
        n = min(left, 32); left -= n
        places = buffer.pick(n * B, rng)
        one = tensors(buffer.transitions(places, 1, 1.0))
        far = tensors(buffer.transitions(places, model.n_steps, model.gamma)) if model.n_steps > 1 else one._replace(discounts=one.discounts * model.gamma)
        x, xf = c.states(one.obs), c.states(far.next_obs)
        x1 = c.states(one.next_obs) if model.n_steps > 1 else xf
        inputs = th.cat([x, dist.features(one.actions) / c.unit], -1)
        outcomes = c.dynamics.outcomes(one)
        first = model._n_critic_steps == 0
        for d in c.dynamics, slow["dynamics"]:
            d.scale.update(outcomes, 0.02, d.last)
        outcomes = c.dynamics.scale.standardise(outcomes)
        def rescale(y, rate):
            for m in [c.q, slow["q"]] + ([c.v, slow["v"]] if c.v else []):
                if m.scale.n_rescalings and getattr(m, "is_discrete", False):
                    before = m.scale.spread.clone(); m.scale.update(y, rate, m.last)
                    m.last.weight.data[1:] *= before / m.scale.spread; m.last.bias.data[1:] *= before / m.scale.spread
                else: m.scale.update(y, rate, m.last)
        if first: rescale(3 * th.cat([far.returns, -far.returns])[:, None], 1)
        going = one.discounts.float()
        roots = th.where(far.discounts[:, None] > 0, xf, x)
        tracked = th.as_tensor(np.searchsorted(c.dynamics.real.numpy(), policy.layout.tracked) + 1)
        forecasts = outcomes[:, tracked]
        step = slow["dynamics"].stepper(policy.normalizer.scale, rng, K.mnoise)
        lam = (K.dlam if c.q.is_discrete else K.lam)
        if lam is None or K.log:
            with th.no_grad():
                m = slice(0, 256); views = network.views(theta.data[None])
                def tail(s):
                    o = network.run(views, s[None])[0]
                    return c.unroll(s, o, None, None, 0, 0, 1, rng, 0)
                q0 = slow["q"].values(inputs[m])
                y = one.returns[m, None] + model.gamma * one.discounts[m, None] * tail(x1[m]) - q0
                ms = []
                for _ in range(2):
                    r, g, s = step(x[m], inputs[m]); ms.append(r + model.gamma * g * tail(s) - q0)
                sp = float(c.q.scale.spread) ** 2
                c.moments += 0.1 * (np.array([float((y * (ms[0] + ms[1])).mean() / 2), float((ms[0] * ms[1]).mean())]) / sp - c.moments)
                c.lam = float(np.clip(c.moments[0] / max(c.moments[1], 1e-20), 0, 1))
            if lam is None: lam = c.lam
        ys, sizes = [], []
        spread = float(c.q.scale.spread)
        for k in range(n):
            b = slice(k * B, (k + 1) * B)
            model._n_critic_steps += 1
            acts = update_policy and model._n_critic_steps % model.policy_delay == 0
            s = th.cat([roots[b], x[b][: B // K.extra]]) if acts else roots[b]
            with th.set_grad_enabled(acts):
                views = network.views(theta[None]); views = views._replace(layers=[(w[0], bb[0]) for w, bb in views.layers], free=views.free[0])
                lv = views if getattr(model, "theta_gradient", True) else views._replace(layers=[(w.detach(), bb.detach()) for w, bb in views.layers], free=views.free.detach())
                outputs = network.run(views, s)
                values = c.unroll(s, outputs, lambda z: network.run(lv, z), step, model.gamma, K.H, lam, rng, K.smooth)
                if acts:
                    z = outputs[:, : network.shapes[-1][1]]
                    pen = K.dsat * z.square().mean() if c.q.is_discrete else K.sat * (z.abs() - 1.5).relu().square().mean()
                    g = th.autograd.grad(pen - values.mean() / spread, theta)[0]
                    norm = float((g * share).norm())
                    c.norm = c.norm or norm
                    if K.clip and norm > K.clip * c.norm: g *= K.clip * c.norm / norm
                    c.norm += 0.02 * (min(norm, 2 * c.norm) - c.norm)
                    theta.grad = g
                    before = theta.data.clone()
                    policy.optimizer.step()
                    if c.unit != 1: theta.data.copy_(before.lerp(theta.data, share))
                    published.lerp_(theta.data, K.ema * model.policy_delay)
            values = values.detach()
            y = far.returns[b, None] + far.discounts[b, None] * values[:B]
            ys.append(y)
            qv, further = c.q.standardised(inputs[b])
            yt = c.q.scale.standardise(y)
            loss = nn.functional.huber_loss(qv, yt, delta=K.huber) * 2 if K.huber else nn.functional.mse_loss(qv, yt)
            qloss = loss
            if c.q.n_forecasts: loss = loss + K.fc * nn.functional.mse_loss(further, forecasts[b])
            if K.H: loss = loss + c.dynamics.loss(inputs[b], outcomes[b], going[b], x1[b])
            if c.v: loss = loss + nn.functional.mse_loss(c.v(s), c.v.scale.standardise(values))
            for w in online_w: w.grad = None
            loss.backward()
            c.optimizer.step()
            if model._n_critic_steps % model.target_update_interval == 0:
                with th.no_grad(): th._foreach_lerp_(slow_w, online_w, model.tau)
        rescale(th.cat(ys), 0.1)
    with th.no_grad():
        c.lead.copy_(theta.data - published)
        theta.data.copy_(published)
        if n_steps and not c.q.is_discrete and K.ramp:
            size = float(outputs[:, : dist.action_size].square().mean().sqrt())
            if K.grow * size > c.unit: c.unit = min(c.unit * 1.02, 1.0)
            elif K.shrink and K.shrink * size < c.unit: c.unit /= 1.01
            model._set_unit(c.unit)
