"""When workers must not be started again."""

import os
import shutil
import signal


def test_a_replaced_model_is_not_loaded_behind_the_old_tokenizer(motley, tiny_model, tmp_path):
    path = tmp_path / "served.gguf"
    shutil.copy(tiny_model().path, path)
    server = motley.serve(path)
    shutil.copy(tiny_model(seed=1).path, tmp_path / "new.gguf")
    (tmp_path / "new.gguf").replace(path)

    os.kill(server.workers()[0], signal.SIGKILL)
    assert server.process.wait(60) == 1
    assert f"{path} has changed" in server.log()


def test_signals_meant_for_the_whole_server_are_left_to_the_coordinator(motley, tiny_model):
    server = motley.serve(tiny_model().path)
    workers = server.workers()
    for number in (signal.SIGINT, signal.SIGTERM):
        os.kill(workers[0], number)
    server.post("/completion", prompt=[1, 2, 3], n_predict=2)
    assert server.workers() == workers
